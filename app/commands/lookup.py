"""From the options that several commands share to a run's dataset, crop box and camera path."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from app.terminal import say, typed_path, watch
from engine import keepsakes
from engine.data.dataset import Dataset
from engine.errors import InputError, MovedDatasetError
from engine.export.views import check_size
from engine.geometry.bounds import as_vector
from engine.geometry.crop import Crop
from engine.lighting.lights import Rig
from engine.lighting.placing import first_rig
from engine.paths.files import read_path
from engine.paths.nerfstudio import NORMALISED
from engine.paths.path import USUAL_SIZE, CameraPath, Shot
from engine.paths.presets import PRESETS
from engine.training.session import Session


def find_dataset(session: Session, moved_to: Path | None) -> Dataset:
    """If it has moved, someone at a terminal is asked where to."""
    try:
        return watch(session.reading_dataset(moved_to))
    except MovedDatasetError as error:
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            say(f"{error} Where is it now?")
            if answer := typed_path(sys.stdin.readline()):
                return find_dataset(session, answer)
        raise


def crop_of(corners: tuple[float, ...] | None, run: Path | None) -> Crop | None:
    """From --crop if that was given, or else the run's own."""
    if corners is None:
        if crop := keepsakes.read_crop(run) if run else None:
            say("Using the run's crop box. To do without, add --crop none.")
        return crop
    if not corners:
        return None
    first, second = np.reshape(corners, (2, 3))
    return Crop(as_vector((first + second) / 2), as_vector(abs(second - first)))


def path_of(options: Namespace, session: Session, lights: Rig | None = None) -> CameraPath:
    scene = session.model.scene
    if preset := PRESETS.get(options.path):
        orbit = scene.home()
        # The photos' own light may be a flash, or too even to be seen moving.
        if lights is None and session.relights and options.path == "light-orbit":
            lights = first_rig(scene, orbit.camera(*USUAL_SIZE))
        path = preset(scene, Shot(orbit, lights=lights))
    elif not Path(options.path).exists():
        raise InputError(f"{options.path} is neither a file nor one of: {', '.join(PRESETS)}.")
    else:
        normalised = (
            options.path_coordinates == "nerfstudio" and session.record.dataset_format in NORMALISED
        )
        path = read_path(
            Path(options.path),
            scene,
            (lambda: find_dataset(session, options.dataset)) if normalised else None,
        )
    path = replace(path, fps=options.fps or path.fps, size=options.size or path.size)
    check_size(*path.size)
    return path.lasting(options.seconds) if options.seconds else path
