"""Finding the cameras of a set of photos."""

import itertools
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from engine.apart.reporting import report
from engine.data.finding import FEWEST_PHOTOS, list_capture_images
from engine.errors import InputError
from engine.geometry.upright import compass, level_up
from engine.sfm import ADVICE
from engine.sfm.models import frames_in
from engine.sfm.pairs import choose_pairs
from engine.sfm.staging import MOST_PHOTOS, Staged, stage

_FEATURES = 3000
_SMALL_SIDE = 800  # a smaller photo is doubled in size, or it would have few features
_USUAL_FOCAL = 0.7  # in image diagonals: a phone's main camera
_PHOTOS_FOR_FULL_LENS, _PHOTOS_FOR_CENTRE = 12, 30  # that share it, to fit those terms
_PHOTOS_AT_ONCE, _PAIRS_AT_ONCE = 16, 96  # between reports


def solve(capture: Path, folder: Path, out: Path) -> None:
    """Write the cameras of `capture`'s photos, in `folder`. `out`'s folder is scratch space."""
    pycolmap.logging.minloglevel = int(pycolmap.logging.Level.ERROR)
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(0)
    scratch = out.parent
    staged, left_out = stage(list_capture_images(folder), folder, scratch)
    if len(staged) < max(FEWEST_PHOTOS, len(left_out) if len(staged) < MOST_PHOTOS else 0):
        first = "".join(f" {name}: {reason}." for name, reason in list(left_out.items())[:1])
        raise InputError(f"{capture} has only {len(staged)} readable photos.{first} {ADVICE}")
    database = scratch / "features.db"
    _find_features(staged, scratch, database)
    _match(staged, scratch, database)
    model = _place(len(staged), scratch, database)
    frames = frames_in(_levelled(model), _get_points(model)) if model else []
    if len(frames) < max(FEWEST_PHOTOS, len(staged) / 2):
        raise InputError(
            f"{capture}: only {len(frames)} of {len(staged)} photos could be placed. {ADVICE}"
        )
    names = {each.name: each.photo.relative_to(folder).as_posix() for each in staged}
    frames = [frame | {"file_path": names.pop(frame["file_path"])} for frame in frames]
    left_out |= dict.fromkeys(names.values(), "it could not be placed")
    document = {"exif_rotation": True, "tried": len(staged), "left_out": left_out, "frames": frames}
    out.write_text(json.dumps(document), encoding="utf-8")


def _find_features(staged: list[Staged], scratch: Path, database: Path) -> None:
    lenses = defaultdict(list)
    for each in staged:
        lenses[each.photo.parent, each.size, each.header.lens, each.header.orientation].append(each)
    done = 0
    for group in lenses.values():
        (width, height), header = group[0].size, group[0].header
        focal = (header.focal or _USUAL_FOCAL) * math.hypot(width, height)
        # A few photos cannot settle many terms.
        model = "OPENCV" if len(group) >= _PHOTOS_FOR_FULL_LENS else "SIMPLE_RADIAL"
        camera = pycolmap.Camera.create_from_model_name(0, model, focal, width, height)
        camera.has_prior_focal_length = bool(header.focal)
        with pycolmap.Database.open(database) as opened:
            reader = pycolmap.ImageReaderOptions(existing_camera_id=opened.write_camera(camera))
        options = pycolmap.FeatureExtractionOptions()
        options.sift.max_num_features = _FEATURES
        options.sift.first_octave = -1 if max(width, height) < _SMALL_SIDE else 0
        options.sift.peak_threshold /= 2  # rooms have little contrast
        for start in range(0, len(group), _PHOTOS_AT_ONCE):
            report("Finding features", done / len(staged))
            names = [each.name for each in group[start : start + _PHOTOS_AT_ONCE]]
            pycolmap.extract_features(
                database, scratch, names, reader_options=reader, extraction_options=options
            )
            done += len(names)


def _match(staged: list[Staged], scratch: Path, database: Path) -> None:
    report("Matching photos", 0.0)
    with pycolmap.Database.open(database) as opened:
        keys = {image.name: image.image_id for image in opened.read_all_images()}
        pairs = choose_pairs([opened.read_descriptors(keys[each.name]).data for each in staged])
    listing = scratch / "pairs.txt"
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        some = pairs[start : start + _PAIRS_AT_ONCE]
        listing.write_text("".join(f"{staged[a].name} {staged[b].name}\n" for a, b in some))
        options = pycolmap.ImportedPairingOptions(match_list_path=listing)
        pycolmap.match_image_pairs(database, pairing_options=options)
        report("Matching photos", (start + len(some)) / len(pairs))


def _place(count: int, scratch: Path, database: Path) -> pycolmap.Reconstruction | None:
    """The largest model. The global mapper is quicker, but can misplace cameras and not say so."""
    report("Placing cameras", 0.0)
    placed = itertools.count(3)
    options = pycolmap.IncrementalPipelineOptions(
        extract_colors=False,
        random_seed=0,
        min_model_size=FEWEST_PHOTOS,
        max_num_models=4,
        # Fewer adjustments of the whole model along the way; the last is as thorough.
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
        ba_global_max_refinements=2,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=12,
        ba_global_function_tolerance=1e-6,
    )
    models = pycolmap.incremental_mapping(
        database,
        scratch,
        scratch,
        options,
        next_image_callback=lambda: report("Placing cameras", next(placed) / count),
    )
    model = max(models.values(), key=lambda model: model.num_reg_images(), default=None)
    if model is not None and model.num_reg_images() >= _PHOTOS_FOR_CENTRE * model.num_cameras():
        # Left to the end, since only a whole model can tell it from a turn of the cameras.
        last = pycolmap.BundleAdjustmentOptions(refine_principal_point=True, print_summary=False)
        last.ceres.solver_options.max_num_iterations = 30
        pycolmap.bundle_adjustment(model, last)
    return model


def _get_points(model: pycolmap.Reconstruction) -> dict[int, Any]:
    return {point_id: point.xyz for point_id, point in model.points3D.items()}


def _levelled(model: pycolmap.Reconstruction) -> pycolmap.Reconstruction:
    """With z about up, as skies and most other programs expect."""
    posed = (image for image in model.images.values() if image.has_pose)
    rotations = np.array([image.cam_from_world().rotation.matrix() for image in posed])
    turn = pycolmap.Rotation3d(compass(level_up(rotations[:, 0], -rotations[:, 1])))
    model.transform(pycolmap.Sim3d(1.0, turn, np.zeros(3)))
    return model
