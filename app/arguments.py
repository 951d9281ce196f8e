"""The command line's grammar. Imports nothing heavy, so that --help returns at once."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

_OVERVIEW = """\
Watch a radiance field train, orbit and zoom to inspect it, and relight it.

  %(prog)s            open the window on the demo scene
  %(prog)s DATASET    open the window and train, saving to runs/<dataset name>
  %(prog)s RUN        open a saved run, paused

A DATASET is a folder of photos, with or without poses, or a video.

commands, which need no display (each has its own --help):
  train      train a new run, or train an old one on
  eval       score a run against photos
  render     render a still, a video or frames
  export     write a run's mesh, its recovered light, or a camera path
  inspect    describe a dataset or a run"""
_TRAIN_EXAMPLES = """\
examples:
  %(prog)s data/lego --out runs/lego --seconds 120
  %(prog)s runs/lego --seconds 600
  %(prog)s runs/lego --model nervgrid      a new, relightable run from its shape"""
_RENDER_EXAMPLES = """\
examples:
  %(prog)s runs/lego --out lego.png --size 3840x2160 --background transparent
  %(prog)s runs/lego --path turntable --out lego.mp4
  %(prog)s runs/lego --path dolly-out --split cones,rays --scale 4 --magnify 4 --out aliasing.mp4
  %(prog)s runs/lego --cameras transforms_test.json --out frames"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The options, with `command` as the name of a module in `app.commands`."""
    commands = {
        "train": _train,
        "eval": _evaluate,
        "render": _render,
        "export": _export,
        "inspect": _inspect,
    }
    # argparse would take a box that starts with a minus for an option.
    if "--crop" in arguments[:-1]:
        at = arguments.index("--crop")
        arguments = [*arguments[:at], f"--crop={arguments[at + 1]}", *arguments[at + 2 :]]
    if arguments and arguments[0] in commands:
        return commands[arguments[0]]().parse_args(arguments[1:])
    return _view().parse_args(arguments)


def _parser(name: str, module: str, text: str, epilog: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=text, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.prog = f"{parser.prog} {name}".strip()
    parser.set_defaults(command=module)
    return parser


def _view() -> argparse.ArgumentParser:
    parser = _parser("", "view", _OVERVIEW)
    parser.add_argument("source", nargs="?", type=Path, metavar="DATASET|RUN")
    parser.add_argument("--compare", type=Path, metavar="RUN", help="show this run beside it")
    parser.add_argument(
        "--fresh", action="store_true", help="neither recall nor keep layout, view, crop and path"
    )
    text = "enlarge text and panels (default: as the desktop asks, or as last chosen)"
    parser.add_argument("--ui-scale", type=_number(float, 0.5, 4), metavar="X", help=text)
    _add_training(parser, "without a budget, the window trains until it is closed")
    return parser


def _train() -> argparse.ArgumentParser:
    text = "Train with no window. Ctrl-C saves and stops."
    parser = _parser("train", "train", text, _TRAIN_EXAMPLES)
    parser.add_argument("source", type=Path, metavar="DATASET|RUN", help="a run trains on")
    _add_moved(parser)
    _add_training(parser, "default: what is left of a run's, else the model's own for the device")
    return parser


def _evaluate() -> argparse.ArgumentParser:
    parser = _parser("eval", "evaluate", "Score a run against photos: PSNR and SSIM per scale.")
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    _add_moved(parser)
    add("--split", help="which views to score (default: test, or with none, val)")
    add("--scales", type=_scales, default=(1, 2, 4, 8), metavar="K,K", help="default: 1,2,4,8")
    add("--views", type=_number(int, 1), metavar="N", help="score only N, evenly spaced")
    _add_sampling(parser)
    _add_transport(parser)
    add("--images", type=Path, metavar="DIR", help="write each render as DIR/<scale>/<name>.png")
    add("--errors", type=Path, metavar="DIR", help="write each error map likewise")
    _add_json(parser)
    _add_device(parser)
    return parser


def _render() -> argparse.ArgumentParser:
    parser = _parser("render", "render", "Render a still, a video or frames.", _RENDER_EXAMPLES)
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    add(
        "--out",
        type=Path,
        required=True,
        help="a new .png, .exr or .mp4 file, or a new or empty folder",
    )
    cameras = parser.add_mutually_exclusive_group()
    cameras.add_argument("--cameras", type=Path, metavar="FILE", help="a transforms file")
    _add_path(parser, cameras.add_argument)
    add("--scale", type=_number(int, 1), default=1, metavar="K", help="render K times smaller")
    add(
        "--magnify",
        type=_number(int, 1, 64),
        default=1,
        metavar="K",
        help="then draw each pixel K wide",
    )
    sides = "two of cones, rays, reference and second, side by side"
    add("--split", type=_sides, metavar="LEFT,RIGHT", help=sides)
    add("--compare", type=Path, metavar="RUN", help="the second run")
    add("--divider", type=_number(float, 0, 1), default=0.5, metavar="X", help="default: 0.5")
    _add_crop(parser)
    buffers = "colour (default), depth, opacity, normal or footprint; and for a run that can be "
    buffers += "relit, albedo, roughness, shadow, direct or indirect"
    add("--buffer", default="colour", help=buffers)
    add("--format", choices=("png", "exr"), help="of frames: 8-bit sRGB, or linear RGBA")
    _add_sampling(parser)
    add("--lights", type=Path, metavar="RIG", help="a list of lights, in place of the frames' own")
    _add_transport(parser)
    behind = "behind a PNG; sky shows the lights' maps and ambient"
    add(
        "--background",
        choices=("white", "black", "sky", "transparent"),
        default="white",
        help=behind,
    )
    add("--exposure", type=_number(float, -32, 32), default=0.0, metavar="STOPS", help="of a PNG")
    add("--tone", choices=("clip", "reinhard", "filmic"), default="clip", help="a PNG's tone map")
    _add_device(parser)
    return parser


def _export() -> argparse.ArgumentParser:
    parser = _parser(
        "export", "export", "Write a run's mesh, its recovered light, or a camera path."
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--mesh", type=Path, metavar="FILE", help="a new .glb, .ply or .obj file")
    what.add_argument("--environment", type=Path, metavar="FILE", help="a new .hdr or .exr file")
    what.add_argument("--save-path", type=Path, metavar="FILE", help="a new .json file for --path")
    add("--triangles", type=_number(int, 1), metavar="N", help="at most (default: 100000)")
    add(
        "--resolution",
        type=_number(int, 1),
        metavar="N",
        help="cells along the box (default: up to 256)",
    )
    _add_crop(parser)
    _add_path(parser, add)
    _add_device(parser)
    return parser


def _inspect() -> argparse.ArgumentParser:
    parser = _parser("inspect", "inspect", "Say what a dataset or a run holds.")
    parser.add_argument("source", type=Path, metavar="DATASET|RUN")
    _add_dataset_options(parser)
    _add_json(parser)
    return parser


def _add_training(parser: argparse.ArgumentParser, no_budget: str) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="RUN", help="a new folder (default: runs/<dataset name>)")
    budget = parser.add_mutually_exclusive_group()
    seconds = f"time to train, after loading ({no_budget})"
    budget.add_argument("--seconds", type=_number(float, 0.001), metavar="S", help=seconds)
    budget.add_argument("--steps", type=_number(int, 1), metavar="N", help="steps to train")
    models = (
        "mipgrid (default), nervgrid (default with lights), or as published nerf, mipnerf, nerv"
    )
    add("--model", metavar="M", help=models)
    add(
        "--light",
        choices=("stated", "flash", "unknown"),
        help="of the photos (default: any stated)",
    )
    presets = "small, medium, large, or a published model's paper (default: by device and budget)"
    add("--preset", metavar="P", help=presets)
    add("--seed", type=_number(int, 0), metavar="N", help="default: 0")
    scales = "photo scales to learn (default: 1,2,4,8, or coarser for large photos)"
    add("--scales", type=_scales, metavar="K,K", help=scales)
    refine = "correct poses that are up to a degree out, while training"
    add("--refine-poses", action="store_true", default=None, help=refine)
    text = "X0,Y0,Z0,X1,Y1,Z1: what to relight of a capture (default: the run's crop box)"
    add("--crop", type=_corners, metavar="BOX", help=text)
    _add_dataset_options(parser)
    _add_device(parser)


def _add_moved(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dataset", type=Path, help="where a run's dataset is now, if it has moved"
    )


def _add_path(parser: argparse.ArgumentParser, add_choice: Callable[..., object]) -> None:
    add = parser.add_argument
    add_choice("--path", help="turntable, dolly-out, light-orbit, or a file, ours or nerfstudio's")
    text = "of a nerfstudio file: as it normalises the dataset by default, or the dataset's own"
    add("--path-coordinates", choices=("nerfstudio", "dataset"), default="nerfstudio", help=text)
    add("--size", type=_size, metavar="WxH", help="default: the path's or cameras', else 1280x720")
    add(
        "--seconds", type=_number(float, 0.001, 36000), metavar="S", help="stretch the path to this"
    )
    add("--fps", type=_number(float, 0.01, 1000), metavar="N", help="default: the path's, else 30")
    _add_moved(parser)


def _add_crop(parser: argparse.ArgumentParser) -> None:
    text = "X0,Y0,Z0,X1,Y1,Z1 in the dataset's coordinates, or none (default: the run's crop box)"
    parser.add_argument("--crop", type=_corners, metavar="BOX", help=text)


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cone", type=_number(float, 0), metavar="X", help="cone radius; 0 is rays")
    add("--undivided", action="store_true", help="never render a wide cone as several: quicker")
    text = "average N x N samples in each pixel (default: the run's setting, usually 1)"
    add("--supersample", type=_number(int, 1), metavar="N", help=text)


def _add_transport(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "how a relit run finds shadows; mixed traces lamps and suns only (default: its setting)"
    add("--visibility", choices=("mixed", "learned", "traced"), help=text)
    add("--direct-only", action="store_true", help="leave out a relit run's bounced light")


def _add_dataset_options(parser: argparse.ArgumentParser) -> None:
    text = "if there is no test split, make one of every Nth photo"
    parser.add_argument("--holdout", type=_number(int, 2), metavar="N", help=text)
    text = "transparent pixels are empty space, or are ignored (default: decided from the images)"
    parser.add_argument("--alpha", choices=("empty", "ignore"), help=text)
    parser.add_argument(
        "--set",
        type=_assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change any setting; `inspect RUN` lists them",
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    choices = ("auto", "cpu", "cuda")
    parser.add_argument("--device", choices=choices, default="auto", help="default: the best")


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def _number(
    kind: type[int] | type[float], least: float, most: float = 1e12
) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "a whole number" if kind is int else "a number"
            limits = f"of at least {least}" if most >= 1e12 else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"'{text}' is not {noun} {limits}")
        return value

    return convert


def _scales(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(int(_number(int, 1)(part)) for part in text.split(",")))


def _size(text: str) -> tuple[int, int]:
    if not (
        found := re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN},]\s*(\d{1,9})\s*", text)
    ):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 1920x1080")
    return int(found[1]), int(found[2])


def _sides(text: str) -> tuple[str, ...]:
    sides = tuple(part.strip().lower() for part in text.split(","))
    if len(sides) != 2 or not set(sides) <= {"cones", "rays", "reference", "second"}:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not two of cones, rays, reference and second"
        )
    return sides


def _corners(text: str) -> tuple[float, ...]:
    """Empty for none."""
    if text.strip().lower() == "none":
        return ()
    ends = tuple(map(_number(float, -1e11, 1e11), text.split(",")))
    if len(ends) != 6 or any(ends[axis] == ends[axis + 3] for axis in range(3)):
        raise argparse.ArgumentTypeError(f"'{text}' is not two opposite corners of a box")
    return ends


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form KEY=VALUE")
    return key.strip(), value.strip()
