"""A ball in a patterned room, ray-traced in closed form with none of the engine's code."""

import json
import math

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.balls import look_at

WIDTH, HEIGHT, FOCAL = 80, 60, 70.0
HALF_SIDES = np.array([7.0, 8.0, 3.0])
RADIUS = 0.8
_NOISE = np.random.default_rng(0).random((3, 32, 32, 32))


def poses(count, turn=2 * math.pi):
    """Around the ball, in order."""
    for index in range(count):
        angle, height = turn * index / count, 0.7 + 0.5 * math.sin(2.4 * index)
        yield look_at(np.array([3 * math.cos(angle), 3 * math.sin(angle), height]))


def facing_poses(count):
    """A hand's sweep in front of it."""
    for index in range(count):
        aside = 0.5 * np.array([0, math.cos(2.4 * index), math.sin(2.4 * index)])
        position = np.array([3.5, 0, 0.3]) + aside * math.sqrt((index + 1) / count)
        yield look_at(position, position - [1, 0, 0])


def directions(pose, width=WIDTH, height=HEIGHT):
    x, y = np.meshgrid(*(np.arange(side) + 0.5 - side / 2 for side in (width, height)))
    focal = FOCAL * width / WIDTH
    return np.stack([x / focal, -y / focal, -np.ones_like(x)], axis=-1) @ pose[:3, :3].T


def depths(origin, ways):
    walls = ((np.copysign(HALF_SIDES, ways) - origin) / np.where(ways, ways, 1e-30)).min(axis=-1)
    a, b = (ways**2).sum(-1), ways @ origin
    root = b**2 - a * (origin @ origin - RADIUS**2)
    return np.where((root > 0) & (b < 0), (-b - np.sqrt(root.clip(0))) / a, walls)


def colours(origin, ways, detail=1):
    """Blotches, of about one angular size from the middle of the room."""
    points = origin + depths(origin, ways)[..., None] * ways
    on_ball = np.linalg.norm(points, axis=-1, keepdims=True) < 2 * RADIUS
    places = np.moveaxis(points * np.where(on_ball, 4.0, 1.0), -1, 0)
    layers = [
        [
            ndimage.map_coordinates(part, places * 2.3**k, order=1, mode="grid-wrap")
            for part in _NOISE
        ]
        for k in range(detail)
    ]
    return (0.5 + 1.5 * (np.moveaxis(np.mean(layers, axis=0), 0, -1) - 0.5) * detail**0.5).clip(
        0, 1
    )


def photo(pose, zoom=1, detail=1):
    across = 2 if zoom == 1 else 1
    width, height = WIDTH * zoom, HEIGHT * zoom
    fine = colours(pose[:3, 3], directions(pose, across * width, across * height), detail)
    pixels = fine.reshape(height, across, width, across, 3).mean(axis=(1, 3))
    return Image.fromarray((pixels * 255).round().astype(np.uint8))


def write_dataset(folder, cameras=None):
    """As `transforms.json` and `images`."""
    (folder / "images").mkdir(parents=True)
    frames = []
    for index, pose in enumerate(cameras or poses(32)):
        photo(pose).save(folder / (name := f"images/{index:03d}.png"))
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    document = {"w": WIDTH, "h": HEIGHT, "fl_x": FOCAL, "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(document))
    return folder


def write_llff(folder, cameras):
    """With only half-size photos, as LLFF's are often shared."""
    (folder / "images_2").mkdir(parents=True)
    rows = []
    for index, pose in enumerate(cameras):
        photo(pose).save(folder / f"images_2/image{index:03d}.png")
        right, up, back, position = pose[:3].T
        lens = [2 * HEIGHT, 2 * WIDTH, 2 * FOCAL]
        seen = depths(position, directions(pose))
        rows.append([*np.stack([-up, right, back, position, lens], 1).flat, seen.min(), seen.max()])
    np.save(folder / "poses_bounds.npy", rows)
    return folder


def write_colmap(model, names, cameras, lenses=None):
    """A text model. Each photo sees points of its own."""
    lenses = lenses or [f"SIMPLE_PINHOLE {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2}"]
    images, points = [], []
    for index, (name, pose) in enumerate(zip(names, cameras, strict=True), start=1):
        inverse = np.linalg.inv(pose * [1, -1, -1, 1])
        x, y, z, w = Rotation.from_matrix(inverse[:3, :3]).as_quat()
        numbers = " ".join(map(str, [w, x, y, z, *inverse[:3, 3]]))
        ways, seen = directions(pose)[5::10, 5::10].reshape(-1, 3), []
        for place in pose[:3, 3] + depths(pose[:3, 3], ways)[:, None] * ways:
            points.append(
                f"{len(points) + 1} {' '.join(map(str, place))} 0 0 0 0 {index} {len(seen)}"
            )
            seen.append(f"0 0 {len(points)}")
        images += [f"{index} {numbers} {(index - 1) % len(lenses) + 1} {name}", " ".join(seen)]
    model.mkdir(parents=True)
    lines = {
        "cameras": [f"{index} {lens}" for index, lens in enumerate(lenses, start=1)],
        "images": images,
        "points3D": points,
    }
    for part, text in lines.items():
        (model / f"{part}.txt").write_text("\n".join(["# A comment", *text, ""]), encoding="utf-8")
