"""Measure relighting on a lit dataset, through the commands and the window.

    python -m benchmarks.relighting DATASET [--nerv]

Every split but `train` is scored. If there is a `truth/` folder, with `albedo_N.exr` and
`normal_N.exr` for the Nth test view, so are those. Takes about ten minutes, and twenty with
`--nerv`, on Linux with Xvfb and xdotool. Run nothing else beside it.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import OpenEXR
import torch
import torch.nn.functional as F

from benchmarks.machine import describe_machine
from benchmarks.targets import Bench, print_rows, virtual_screen
from engine import api
from engine.colour import straight
from engine.data import images
from engine.data.loading import load_dataset
from engine.lighting.staging import Staging
from engine.rendering.metrics import psnr
from engine.rendering.pictures import BACKGROUNDS, to_picture

_VARIANTS = {
    "": (),
    "direct only": ("--direct-only",),
    "learned": ("--visibility", "learned"),
    "traced": ("--visibility", "traced"),
}
_RIGS = {"point": "a point light and ambient", "many": "16 and a map", "training": "one, training"}


def scores(bench: Bench, run: Path, dataset: Path) -> Iterator[tuple[str, str]]:
    for split in load_dataset(dataset).splits:
        if split != "train":
            figures = []
            for name, options in _VARIANTS.items():
                result = bench.evaluate(run, "--split", split, "--scales", "1", *options)
                figures.append(
                    f"{name} {result['psnr']:.2f} dB, {result['seconds_per_frame']:.2f} s"
                )
            yield f"`{split}`", "; ".join(figures).strip()
    for name, options in (("cones", ()), ("rays", ("--cone", "0"))):
        yield (
            f"`test` at 1/4, {name}",
            f"{bench.evaluate(run, '--scales', '4', *options)['psnr']:.2f} dB",
        )


def materials(run: Path, dataset: Path, figure: Path | None) -> Iterator[tuple[str, str]]:
    """On the pixels that the object covers whole."""
    session, angles, albedos, rows = api.open_run(run), [], [], []
    for index, view in enumerate(session.load_dataset().split("test")):
        solid = images.read(view.photo)[..., 3] > 0.999
        ours = {
            buffer: api.render(session, view.camera, buffer, staging=Staging(view.lights)).cpu()
            for buffer in ("colour", "indirect", "normal", "albedo")
        }
        normal, albedo = (read_truth(dataset, name, index) for name in ("normal", "albedo"))
        cosines = F.cosine_similarity(ours["normal"][..., :3], normal, dim=-1)[solid]
        angles.append(cosines.clamp(-1, 1).acos().rad2deg())
        albedos.append(psnr(straight(ours["albedo"])[solid], albedo[solid]))
        shown = [*ours.items(), ("albedo", torch.cat([albedo, ours["albedo"][..., 3:]], dim=-1))]
        scene, black = session.model.scene, BACKGROUNDS["black"]
        rows.append(
            torch.cat([to_picture(each, name, scene, black) for name, each in shown], dim=1)
        )
    if figure is not None:
        iio.imwrite(figure, torch.cat(rows[:2]).numpy())
    yield "Mean normal error", f"{torch.cat(angles).mean():.1f} degrees"
    yield "Albedo", f"{np.mean(albedos):.1f} dB"


def dragging(bench: Bench, run: Path) -> Iterator[tuple[str, str]]:
    for name, result in bench.on_run("lights", run).items():
        rate, stall = result["frames_per_second"], 1000 * result["longest_stall"]
        figures = f"{rate:.1f} updates/s at {result['size']} pixels, stall {stall:.0f} ms"
        yield (
            f"Dragging a light: {_RIGS[name]}",
            f"{figures}; final after {result['settled']:.1f} s",
        )


def read_truth(dataset: Path, name: str, index: int) -> torch.Tensor:
    channels = OpenEXR.File(
        str(dataset / f"truth/{name}_{index}.exr"), separate_channels=True
    ).channels()
    return torch.from_numpy(np.dstack([channels[each].pixels for each in "RGB"]).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="a dataset with lights and a test split")
    parser.add_argument("--seconds", type=float, default=300, help="of training before scoring")
    parser.add_argument("--run", type=Path, help="measure this run, and train none")
    parser.add_argument("--nerv", action="store_true", help="also train nerv, for twice as long")
    parser.add_argument("--figure", type=Path, help="a PNG of the buffers beside the true albedo")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    print(f"{options.dataset} on {describe_machine()}\n")
    print("| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, virtual_screen():
        bench = Bench(options.dataset, Path(scratch), options.device)
        run = options.run or bench.train("--seconds", str(options.seconds))
        print(f"| Steps | {json.loads((run / 'run.json').read_text())['step']:,} |")
        print_rows(scores(bench, run, options.dataset))
        if (options.dataset / "truth").is_dir():
            print_rows(materials(run, options.dataset, options.figure))
        print_rows(dragging(bench, run))
        if options.nerv:
            slow = bench.train("--model", "nerv", "--seconds", str(2 * options.seconds))
            print(
                f"| nerv, `test` at 1/4 | {bench.evaluate(slow, '--scales', '4')['psnr']:.2f} dB |"
            )


if __name__ == "__main__":
    main()
