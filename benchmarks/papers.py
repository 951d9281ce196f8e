"""Repeat mip-NeRF's comparison at a budget that fits a CPU.

    python -m benchmarks.papers DATASET --out DIR

Trains each variant for the same number of steps, prints a table, and writes `DIR/papers.png`. It
takes about half an hour on two cores. Runs that are finished in DIR are used again.
"""

import argparse
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from benchmarks.machine import describe_machine
from engine import runs
from engine.data import images
from engine.devices import choose_device, describe_device
from engine.jobs import finish
from engine.neighbours import free_folder
from engine.rendering.evaluation import evaluate, evenly_spaced
from engine.rendering.frames import CONES, Sampling, render_frame
from engine.rendering.pictures import BACKGROUNDS, to_picture
from engine.training.plan import make_plan
from engine.training.schedule import Budget
from engine.training.session import Session

SCALES = (4, 8)
_TIMED_STEPS = 100
_TILE, _CAPTION = 400, 30  # pixels in the picture


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    model: str
    changes: Mapping[str, object] = field(default_factory=dict)
    sampling: Sampling = CONES
    # PSNR at the two scales in Barron et al.: the mean of eight scenes, after a million steps.
    published: tuple[float, float] | None = None
    pictured: bool = False

    @property
    def run_name(self) -> str:
        return "-".join([self.model, *(f"{key}={value}" for key, value in self.changes.items())])


_CORNERS, _NO_AREA, _MISC = {"corner_pixels": True}, {"area_loss": False}, {"misc": True}
_FOUR = Sampling(supersample=2)
VARIANTS = (
    Variant("NeRF, as first released", "nerf", _CORNERS | _NO_AREA, published=(26.25, 22.53)),
    Variant("+ area loss", "nerf", _CORNERS, published=(29.45, 25.04)),
    Variant("+ centred pixels (`nerf`)", "nerf", published=(33.40, 29.46), pictured=True),
    Variant("+ misc", "nerf", _MISC, published=(33.40, 29.47)),
    Variant("+ supersampling", "nerf", _MISC, _FOUR, published=(35.99, 35.73)),
    Variant("mip-NeRF (`mipnerf`)", "mipnerf", published=(35.47, 35.60), pictured=True),
    Variant("no misc", "mipnerf", {"misc": False}, published=(35.50, 35.64)),
    Variant("two MLPs", "mipnerf", {"two_mlps": True}, published=(35.46, 35.97)),
    Variant("no area loss", "mipnerf", _NO_AREA, published=(33.87, 30.71)),
    Variant("no IPE", "mipnerf", {"ipe": False}, published=(33.68, 29.65)),
    Variant("supersampled", "mipnerf", sampling=_FOUR),
    Variant("`mipgrid`, rays", "mipgrid", sampling=Sampling(cone=0), pictured=True),
    Variant("`mipgrid`, cones", "mipgrid", pictured=True),
)


def trained(variant: Variant, options: argparse.Namespace, device: torch.device) -> Session:
    folder = options.out / f"{variant.run_name}-{options.preset}-{options.steps}"
    if runs.is_run(folder):
        session = Session.open(folder, device)
        if session.schedule.ended:
            return session
        finish(session.resume(None))
    else:
        budget, changes = (
            Budget(options.steps, in_steps=True),
            {"scales": SCALES, **variant.changes},
        )
        # One size for both published models, so that their steps cost the same.
        preset = None if variant.model == "mipgrid" else options.preset
        plan = make_plan(
            options.dataset, device, budget, model=variant.model, preset=preset, changes=changes
        )
        session = finish(Session.start(plan, folder))
    finish(session.train())
    session.close()
    return session


def step_times(options: argparse.Namespace, device: torch.device) -> Iterator[str]:
    """Steps of the two models in turn, so that both meet the same noise."""
    for preset, changes in (("small", {}), ("paper", {"rays": 16})):
        times: dict[str, list[float]] = {"nerf": [], "mipnerf": []}
        sessions = {}
        for model in times:
            settings = {"scales": SCALES, **changes}
            plan = make_plan(
                options.dataset, device, None, model=model, preset=preset, changes=settings
            )
            sessions[model] = finish(Session.start(plan, free_folder(options.out, "timing")))
        for _ in range(_TIMED_STEPS):
            for model, session in sessions.items():
                started = time.perf_counter()
                finish(session.train_step())
                times[model].append(time.perf_counter() - started)
        for session in sessions.values():
            session.close()
            runs.discard(session.folder)
        each = ", ".join(f"{model} {1000 * median(found):.1f} ms" for model, found in times.items())
        yield f"A step of {sessions['nerf'].model.batch_size} rays, preset {preset}: {each}"


def captioned(pixels: torch.Tensor, session: Session, caption: str) -> np.ndarray:
    picture = to_picture(pixels.cpu(), "colour", session.model.scene, BACKGROUNDS["white"])
    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
    tile.paste(Image.fromarray(picture.numpy()).resize((_TILE, _TILE), Image.Resampling.NEAREST))
    font = ImageFont.truetype(str(resources.files("font_roboto") / "files/Roboto-Regular.ttf"), 24)
    ImageDraw.Draw(tile).text((_TILE / 2, _TILE), caption, "black", font, anchor="ma")
    return np.asarray(tile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="a dataset with a test split")
    parser.add_argument("--out", type=Path, required=True, help="for the runs and the picture")
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--preset", default="small", help="of nerf and mipnerf")
    parser.add_argument("--views", type=int, default=8, help="of the test split, evenly spaced")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    device = choose_device(options.device)
    print(f"{options.dataset} on {describe_device(device)}, {describe_machine()}\n")
    print("| Variant | 1/4 | 1/8 | Training | 1/8 frame | Published 1/4 | Published 1/8 |")
    print("|---" * 7 + "|")
    tiles = []
    for variant in VARIANTS:
        session = trained(variant, options, device)
        views = evenly_spaced(session.load_dataset().split("test"), options.views)
        fine, coarse = finish(
            evaluate(session.model, views, SCALES, None, variant.sampling)
        ).values()
        published = [f"{value:.2f}" for value in variant.published or ()] or ["", ""]
        seconds = f"{session.seconds:.0f} s", f"{coarse.seconds_per_frame:.2f} s"
        cells = (variant.name, f"{fine.psnr:.2f}", f"{coarse.psnr:.2f}", *seconds, *published)
        print(f"| {' | '.join(cells)} |", flush=True)
        if variant.pictured:
            camera = views[1 % len(views)].camera.shrunk(SCALES[-1])
            pixels = finish(render_frame(session.model, camera, sampling=variant.sampling))
            rays = ", rays" if variant.sampling.cone == 0 else ""
            tiles.append(captioned(pixels, session, variant.model + rays))
    photo = images.shrink(images.read(views[1 % len(views)].photo), SCALES[-1])
    tiles.append(captioned(photo, session, "photo"))
    Image.fromarray(np.hstack(tiles)).save(options.out / "papers.png", optimize=True)
    print("", *step_times(options, device), sep="\n")


if __name__ == "__main__":
    main()
