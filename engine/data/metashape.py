"""Agisoft Metashape's "Export Cameras" XML. The lens model is that of its manual's appendix."""

import math
import re
from collections import Counter
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from engine.data.dataset import Dataset, Skipped
from engine.data.documents import read_limited_bytes
from engine.data.formats import Source
from engine.data.pairing import read_named_frames
from engine.errors import InputError
from engine.geometry.conventions import convert_poses
from engine.jobs import Job

_CAMERA_MODELS = {
    "frame": "OPENCV",
    "fisheye": "OPENCV_FISHEYE",
    "equidistant_fisheye": "OPENCV_FISHEYE",
    "spherical": "EQUIRECTANGULAR",
}
_MAX_NEGLECTED_PIXELS = 0.5
_RAW_SUFFIX = re.compile(r"\.(dng|cr[23]|nef|arw)$", re.IGNORECASE)  # a developed copy is read


def read_metashape(source: Source) -> Job[Dataset]:
    path = source.origin
    try:
        chunks = ElementTree.fromstring(read_limited_bytes(path)).iter("chunk")
        chunk = max(chunks, key=lambda each: len(each.findall("cameras//camera/transform")))
        frames, skipped = _read_frames(chunk)
    except (ElementTree.ParseError, ValueError, ArithmeticError, LookupError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a usable Metashape camera file: {cause}. Align the photos, and use "
            "File, Export, Export Cameras."
        ) from error
    return (yield from read_named_frames(source, frames, skipped, "not in the Metashape file"))


def _read_frames(chunk: Element) -> tuple[list[dict[str, Any]], list[Skipped]]:
    cameras = chunk.findall("cameras//camera")
    aligned = [camera for camera in cameras if camera.find("transform") is not None]
    if not aligned:
        raise ValueError("no camera is aligned")
    # Each component has coordinates of its own.
    ((component_id, _),) = Counter(camera.get("component_id") for camera in aligned).most_common(1)
    component = next(
        (each for each in chunk.iterfind("components/component") if each.get("id") == component_id),
        chunk,
    )
    rotation, translation, scale = _read_similarity(component, chunk)
    sensors = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}
    lenses: dict[str, dict[str, Any]] = {}
    frames, skipped = [], []
    for camera, label in zip(cameras, _resolve_labels(chunk, cameras), strict=True):
        if camera.find("transform") is None:
            skipped.append(Skipped(label, "Metashape has not aligned it"))
        elif camera.get("enabled") in ("false", "0"):
            skipped.append(Skipped(label, "it is disabled in Metashape"))
        elif camera.get("component_id") != component_id:
            skipped.append(Skipped(label, "it is in a smaller component"))
        else:
            if (sensor_id := camera.attrib["sensor_id"]) not in lenses:
                lenses[sensor_id] = _read_lens(sensors[sensor_id])
            matrix = _read_numbers(camera, "transform", np.eye(4))[:3]
            pose = rotation @ convert_poses(matrix, "RDF")
            pose[:, 3] = scale * pose[:, 3] + translation
            frames.append(
                {"file_path": label, "transform_matrix": pose.tolist()} | lenses[sensor_id]
            )
    return frames, skipped


def _resolve_labels(chunk: Element, cameras: list[Element]) -> list[str]:
    """Return each camera's image path. A repeated label is looked for in its group's directory."""
    groups = {camera: group for group in chunk.iterfind("cameras//group") for camera in group}
    labels = [_RAW_SUFFIX.sub("", camera.attrib["label"]) for camera in cameras]
    counts = Counter(labels)
    paths = [
        f"{groups[camera].get('label')}/{label}"
        if counts[label] > 1 and camera in groups
        else label
        for camera, label in zip(cameras, labels, strict=True)
    ]
    aligned = (p for c, p in zip(cameras, paths, strict=True) if c.find("transform") is not None)
    if repeated := [path for path, count in Counter(aligned).items() if count > 1]:
        raise ValueError(
            f"several cameras have the label '{repeated[0]}'; put them in groups that are named "
            "after their images' directories"
        )
    return paths


def _read_similarity(component: Element, chunk: Element) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the rotation, translation and scale from internal to world coordinates."""
    owner = component if component.find("transform") is not None else chunk
    return (
        _read_numbers(owner, "transform/rotation", np.eye(3)),
        _read_numbers(owner, "transform/translation", np.zeros(3)),
        float(owner.findtext("transform/scale", "1")),
    )


def _read_numbers(parent: Element, path: str, default: np.ndarray) -> np.ndarray:
    text = parent.findtext(path)
    return default if text is None else np.array(text.split(), dtype=float).reshape(default.shape)


def _read_lens(sensor: Element) -> dict[str, Any]:
    """Return a sensor's calibration as the lens keys of a transforms file."""
    if (kind := sensor.get("type", "frame")) not in _CAMERA_MODELS:
        raise ValueError(f"the sensor type '{kind}' is not supported")
    calibrations = sensor.findall("calibration")
    calibration = max(
        calibrations, key=lambda each: each.get("class") == "adjusted", default=sensor
    )
    resolution = [*calibration.iterfind("resolution"), *sensor.iterfind("resolution")][0].attrib
    width, height = float(resolution["width"]), float(resolution["height"])
    keys = {"camera_model": _CAMERA_MODELS[kind], "w": width, "h": height}
    if kind == "spherical":
        return keys
    names = ("f", "fx", "fy", "cx", "cy", "b1", "b2", "skew", "k1", "k2", "k3", "k4")
    terms = {
        name: float(calibration.findtext(name, "0")) for name in (*names, "p1", "p2", "p3", "p4")
    }
    if terms["f"]:
        focal_x, focal_y = terms["f"] + terms["b1"], terms["f"]
        keys |= {"cx": width / 2 + terms["cx"], "cy": height / 2 + terms["cy"]}
    elif terms["fx"]:  # PhotoScan before 1.2.5
        focal_x, focal_y = terms["fx"], terms["fy"] or terms["fx"]
        keys |= {"cx": terms["cx"], "cy": terms["cy"]}
    else:
        raise ValueError(f"the sensor '{sensor.get('label')}' has no calibration")
    if not (focal_x > 0 and focal_y > 0):
        raise ValueError(f"the sensor '{sensor.get('label')}' has no positive focal length")
    # p3 and p4 multiply the tangential distortion by 1 + p3 r^2 + p4 r^4.
    r2 = (math.hypot(width, height) / (2 * focal_y)) ** 2
    tangential_pixels = 3 * r2 * math.hypot(terms["p1"], terms["p2"]) * focal_y
    if abs(terms["p3"] * r2 + terms["p4"] * r2**2) * tangential_pixels > _MAX_NEGLECTED_PIXELS:
        raise ValueError("its lens terms p3 and p4 are not supported; optimise the cameras without")
    return keys | {
        "fl_x": focal_x,
        "fl_y": focal_y,
        "skew_x": (terms["b2"] or terms["skew"]) / focal_x,
        **{name: terms[name] for name in ("k1", "k2", "k3", "k4")},
        # Metashape numbers its tangential terms the other way round from OpenCV.
        "p1": terms["p2"],
        "p2": terms["p1"],
    }
