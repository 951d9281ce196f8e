"""A scene of two painted balls, ray-traced in closed form with none of the engine's code."""

import json
import math

import imageio.v3 as iio
import numpy as np
import OpenEXR

SIZE = 64
ANGLE = 0.7
BALLS = [(np.array([0.0, 0.0, 0.0]), 0.6), (np.array([0.7, 0.5, 0.3]), 0.25)]


def look_at(position, target=(0, 0, 0)):
    back = np.subtract(position, target) / np.linalg.norm(np.subtract(position, target))
    right = np.cross([0, 0, 1], back)
    right /= np.linalg.norm(right)
    matrix = np.eye(4)
    matrix[:3] = np.stack([right, np.cross(back, right), back, position], axis=1)
    return matrix


def poses(count, shift=0.0):
    for index in range(count):
        height, turn = -0.6 + 1.4 * (index + 0.5) / count, 2.4 * index + shift
        level = math.sqrt(1 - height**2)
        yield look_at(3.5 * np.array([level * math.cos(turn), level * math.sin(turn), height]))


def trace(pose, size=SIZE):
    """Colour, coverage, depth and normal through each pixel's centre, and the unit direction."""
    x, y = np.meshgrid(*[(np.arange(size) + 0.5 - size / 2) * 2 * math.tan(ANGLE / 2) / size] * 2)
    direction = np.stack([x, -y, -np.ones_like(x)], axis=-1) @ pose[:3, :3].T
    depth, normal = np.full((size, size), np.inf), np.zeros((size, size, 3))
    for centre, radius in BALLS:
        offset = pose[:3, 3] - centre
        a, b = (direction**2).sum(-1), direction @ offset
        root = b**2 - a * (offset @ offset - radius**2)
        t = (-b - np.sqrt(root.clip(0))) / a
        nearer = (root > 0) & (t < depth)
        depth[nearer] = t[nearer]
        normal[nearer] = ((offset + t[..., None] * direction) / radius)[nearer]
    hit = np.isfinite(depth)
    colour = (0.5 + 0.4 * np.sin(normal * [5, 9, 22])) * hit[..., None]
    return colour, hit, depth, normal, direction / np.linalg.norm(direction, axis=-1)[..., None]


def photo(pose, sky=False, size=SIZE):
    """Premultiplied RGBA, from 16 rays a pixel."""
    colour, hit, _, _, direction = trace(pose, 4 * size)
    pixels = np.dstack([colour, hit])
    if sky:
        pixels[~hit] = np.dstack([0.6 + 0.3 * direction, np.ones_like(hit)])[~hit]
    return pixels.reshape(size, 4, size, 4, 4).mean(axis=(1, 3))


def write_dataset(folder, *, sky=False, exr_gain=None, scale=1.0, shift=(0, 0, 0)):
    """`scale` and `shift` move the world, which leaves the photos as they are."""
    for split, cameras in (("train", poses(30)), ("test", poses(3, shift=1.1))):
        (folder / split).mkdir(parents=True)
        frames = []
        for index, pose in enumerate(cameras):
            name, pixels = f"{split}/r_{index}", photo(pose, sky)
            if exr_gain:
                linear = (pixels * [exr_gain, exr_gain, exr_gain, 1]).astype(np.float32)
                OpenEXR.File({}, {"RGBA": linear}).write(str(folder / f"{name}.exr"))
            else:
                pixels[..., :3] /= pixels[..., 3:].clip(1e-9)
                stored = (pixels[..., : 3 if sky else 4] * 255).round().astype(np.uint8)
                iio.imwrite(folder / f"{name}.png", stored)
            pose[:3, 3] = pose[:3, 3] * scale + shift
            frames.append({"file_path": f"./{name}", "transform_matrix": pose.tolist()})
        document = {"camera_angle_x": ANGLE, "frames": frames}
        (folder / f"transforms_{split}.json").write_text(json.dumps(document))
    return folder
