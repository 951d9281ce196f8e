"""A recovered light as an equirectangular map."""

from pathlib import Path

import imagecodecs
import torch.nn.functional as F

from engine.errors import InputError
from engine.export.images import write_exr
from engine.folders import drafted
from engine.lighting.environment import Environment
from engine.scene import Scene


def write_environment(path: Path, environment: Environment | None, scene: Scene) -> None:
    """As a map of scale 1, it lights the run as the photos were lit."""
    if environment is None:
        raise InputError(
            "This run has recovered no light. Train nervgrid on photos that state none."
        )
    picture = environment.picture() * scene.own_scale
    if path.suffix.lower() == ".exr":
        write_exr(path, F.pad(picture, (0, 1), value=1.0))
    elif path.suffix.lower() == ".hdr":
        with drafted(path) as draft:
            draft.write_bytes(
                imagecodecs.rgbe_encode(picture.contiguous().numpy(), header=True, rle=True)
            )
    else:
        raise InputError(f"{path} is not a map's name. End it in .hdr or .exr.")
