"""Measure relighting from photos of unknown light, through the commands.

    python -m benchmarks.recovery truth PHOTOS LIT     against the same scene under known lights
    python -m benchmarks.recovery likeness PHOTOS      under its recovered light, beside mipgrid

`LIT` needs a `test_env` split, and a `truth/` folder as for `benchmarks.relighting`. It is never
trained on. Run nothing else beside it.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import imageio.v3 as iio
import torch
import torch.nn.functional as F

from benchmarks.machine import describe_machine
from benchmarks.relighting import read_truth
from benchmarks.targets import Bench, print_rows
from engine import api
from engine.colour import clipped, encoded, over, scored, straight
from engine.data.loading import load_dataset
from engine.lighting.staging import Staging
from engine.rendering.metrics import psnr
from engine.rendering.pictures import BACKGROUNDS, to_picture

_Rows = Iterator[tuple[str, str]]
_SHAPE_SHARE = 2 / 7  # of the time, for the mipgrid run that is made relightable


def truth(run: Path, lit: Path, figure: Path | None) -> _Rows:
    """After one gain for each colour, fitted on the albedo of wholly covered pixels."""
    session, splits = api.open_run(run), load_dataset(lit).splits
    ours, true, angles = [], [], []
    for index, view in enumerate(splits["test"]):
        solid = view.read()[..., 3] > 0.999
        albedo, normal = (
            api.render(session, view.camera, name).cpu() for name in ("albedo", "normal")
        )
        ours.append(straight(albedo)[solid])
        true.append(read_truth(lit, "albedo", index)[solid])
        cosines = F.cosine_similarity(normal[..., :3], read_truth(lit, "normal", index), dim=-1)
        angles.append(cosines[solid].clamp(-1, 1).acos().rad2deg())
    gains = (torch.cat(ours) * torch.cat(true)).sum(dim=0) / torch.cat(ours).square().sum(dim=0)
    scores, rows, scene = [], [], session.model.scene
    for view in splits["test_env"]:
        relit = api.render(session, view.camera, staging=Staging(view.lights)).cpu()
        relit *= F.pad(gains, (0, 1), value=1.0)
        scores.append(psnr(scored(relit, "linear"), scored(view.read(), "linear")))
        shown = [
            (name, api.render(session, view.camera, name).cpu())
            for name in ("colour", "albedo", "normal")
        ]
        shown += [("colour", relit), ("colour", view.read())]
        rows.append(
            torch.cat(
                [to_picture(each, name, scene, BACKGROUNDS["black"]) for name, each in shown], 1
            )
        )
    if figure is not None:
        iio.imwrite(figure, torch.cat(rows[:2]).numpy())
    yield "Gains", ", ".join(f"{gain:.2f}" for gain in gains)
    yield "Relit under `test_env`", f"{fmean(scores):.2f} dB"
    yield "Albedo", f"{fmean(psnr(a * gains, b) for a, b in zip(ours, true, strict=True)):.2f} dB"
    yield "Mean normal error", f"{torch.cat(angles).mean():.1f} degrees"


def likeness(run: Path) -> str:
    """On the test views at full size, with both kinds of run as 8-bit photos on white."""
    session, scores = api.open_run(run), []
    for view in session.load_dataset().split("test"):
        pixels = api.render(session, view.camera).cpu()
        pixels = encoded(clipped(pixels)) if session.relights else pixels
        scores.append(psnr(over(pixels, 1.0), over(view.read(), 1.0)))
    return f"{fmean(scores):.2f} dB, {session.step:,} steps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=("truth", "likeness"))
    parser.add_argument("photos", type=Path)
    parser.add_argument("lit", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=420, help="of training, in all")
    parser.add_argument(
        "--figure", type=Path, help="a PNG of the buffers, and of relit beside true"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if options.task == "truth" and options.lit is None:
        parser.error("truth needs the lit dataset")
    print(f"{options.photos} on {describe_machine()}\n\n| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        (scratch := options.keep or Path(temporary)).mkdir(exist_ok=True)
        bench, seconds = Bench(options.photos, scratch, options.device), options.seconds
        if options.task == "truth":
            run = bench.train("--model", "nervgrid", "--seconds", str(seconds))
            print_rows(truth(run, options.lit, options.figure))
            return
        shape = Bench(
            bench.train("--seconds", str(_SHAPE_SHARE * seconds)), scratch, options.device
        )
        run = shape.train("--model", "nervgrid", "--seconds", str((1 - _SHAPE_SHARE) * seconds))
        print(f"| mipgrid, then made relightable | {likeness(run)} |", flush=True)
        print(f"| mipgrid alone | {likeness(bench.train('--seconds', str(seconds)))} |")


if __name__ == "__main__":
    main()
