"""Measure how well a trained run's cones filter, against rays and supersampling.

    python -m benchmarks.aliasing RUN

Takes about two minutes for mipgrid on two cores. Run nothing else beside it.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F

from benchmarks.machine import describe_machine
from engine.colour import scored
from engine.data import images
from engine.data.dataset import View
from engine.devices import choose_device, describe_device
from engine.jobs import finish
from engine.models.protocol import Model
from engine.rendering.evaluation import evaluate, evenly_spaced
from engine.rendering.frames import Sampling, render_frame
from engine.rendering.shimmer import ORBIT_STEP, Shimmer
from engine.training.session import Session

SCALE = 8
WAYS = {
    "Cones": Sampling(),
    "Rays (`--cone 0`)": Sampling(cone=0),
    "One cone a pixel (`--undivided`)": Sampling(divide=False),
    "16 cones (`--supersample 4`)": Sampling(supersample=4),
    "16 rays (`--supersample 4 --cone 0`)": Sampling(cone=0, supersample=4),
}
ORBIT_FRAMES = 16
DISTANCES = (2, 4, 8, 16)  # in training distances, at `SCALE`


def filtering(model: Model, views: Sequence[View]) -> Iterator[str]:
    scene, space = model.scene, model.scene.colour_space
    home = scene.home()
    size = scene.camera.shrunk(SCALE)
    meters = {name: Shimmer() for name in WAYS}
    for turn in range(ORBIT_FRAMES):
        camera = home.turned(turn * ORBIT_STEP, 0).camera(size.width, size.height)
        reference = finish(render_frame(model, camera, sampling=Sampling(supersample=SCALE)))
        for name, sampling in WAYS.items():
            pixels = finish(render_frame(model, camera, sampling=sampling))
            meters[name].add(scored(pixels, space), scored(reference, space))
    yield f"| At 1/{SCALE} scale | PSNR | Time for a frame | Shimmer |\n|---|---|---|---|"
    # A view at a time, so that a slow moment on the machine falls on every way alike.
    scores = [
        [finish(evaluate(model, [view], [SCALE], None, way))[SCALE] for way in WAYS.values()]
        for view in views
    ]
    for (name, meter), each in zip(meters.items(), zip(*scores, strict=True), strict=True):
        psnr, seconds = fmean(s.psnr for s in each), fmean(s.seconds_per_frame for s in each)
        yield f"| {name} | {psnr:.2f} dB | {1000 * seconds:.0f} ms | {meter.value:.2f} |"


def zooming_out(model: Model, views: Sequence[View]) -> Iterator[str]:
    """Larger pixels stand in for distance, since for them the photos give the truth."""
    yield "| Pixel width | Area, against the photos' | Error in mean colour |\n|---|---|---|"
    photos = [images.read(view.photo) for view in views]
    for scale in (SCALE * times for times in DISTANCES):
        ours, truth = torch.zeros(4), torch.zeros(4)
        for view, photo in zip(views, photos, strict=True):
            ours += finish(render_frame(model, view.camera.shrunk(scale))).sum(dim=(0, 1)).cpu()
            truth += images.shrink(photo, scale).sum(dim=(0, 1))
        levels = 255 * (ours[:3] / ours[3] - truth[:3] / truth[3]).abs().max()
        yield f"| {scale} | {ours[3] / truth[3] - 1:+.1%} | {levels:.1f} levels |"


def zooming_in(model: Model, views: Sequence[View]) -> str:
    """The middle of each view at four times the size, where the photo is solid."""
    holes = solid = 0
    for view in views:
        camera = view.camera
        left, top = camera.width * 3 // 8, camera.height * 3 // 8
        alpha = images.read(view.photo)[top:, left:, 3][: camera.height // 4, : camera.width // 4]
        inside = F.max_pool2d(1 - alpha[None], 5, stride=1, padding=2)[0] == 0
        inside = inside.repeat_interleave(4, dim=0).repeat_interleave(4, dim=1)
        centre = (camera.centre[0] - left, camera.centre[1] - top)
        crop = replace(camera, width=alpha.shape[1], height=alpha.shape[0], centre=centre)
        close = crop.resized(4 * crop.width, 4 * crop.height)
        opacity = finish(render_frame(model, close, "opacity"))[..., 0].cpu()[inside]
        holes, solid = holes + int((opacity < 0.5).sum()), solid + len(opacity)
    return f"Magnified 4 times, {holes / max(solid, 1):.4%} of solid pixels are under half opaque."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a run whose dataset has held-out views")
    parser.add_argument("--views", type=int, default=25)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    session = Session.open(options.run, choose_device(options.device))
    model, views = session.model, evenly_spaced(session.load_dataset().held_out, options.views)
    print(f"{options.run} on {describe_device(model.device)}, {describe_machine()}")
    for table in (filtering(model, views), zooming_out(model, views), [zooming_in(model, views)]):
        print("", *table, sep="\n", flush=True)


if __name__ == "__main__":
    main()
