"""Pixels whose depths are known, because structure from motion matched them between photos."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.data.pyramid import Pyramid


@dataclass(frozen=True, slots=True)
class Landmarks:
    images: Int[Tensor, " landmarks"]  # at the finest scale
    pixels: Int[Tensor, "landmarks 2"]
    depths: Float[Tensor, " landmarks"]


def find_landmarks(pyramid: Pyramid) -> Landmarks | None:
    found = []
    for index, view in enumerate(pyramid.views):
        if view.depths and view.depths.points:
            local = np.subtract(view.depths.points, pyramid.origin)
            points = torch.tensor(local, dtype=torch.float32, device=pyramid.device)
            framed, pixels, depths = pyramid.cameras[index].framing(points)
            images = torch.full_like(depths, index, dtype=torch.long)
            found.append((images[framed], pixels[framed].long(), depths[framed]))
    if not sum(len(images) for images, _, _ in found):
        return None
    return Landmarks(*(torch.cat(parts) for parts in zip(*found, strict=True)))
