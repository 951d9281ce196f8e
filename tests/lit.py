"""Lit scenes in closed form, with none of the engine's code: a ball over a floor, beside a wall."""

import json
import math

import imagecodecs
import numpy as np
import OpenEXR

from tests.balls import ANGLE, look_at

SIZE = 48
BALL, RADIUS = np.array([0.0, -0.1, 0.0]), 0.4
FLOOR = (np.array([-0.9, -0.9, -0.56]), np.array([0.9, 0.9, -0.4]))
WALL = (np.array([-0.7, 0.6, -0.4]), np.array([0.7, 0.76, 0.25]))
RED, BLUE, WHITE, GREY = (0.8, 0.08, 0.08), (0.15, 0.3, 0.7), (0.75,) * 3, (0.4,) * 3
ROUGHNESS = 0.6


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def brdf(normal, to_light, to_viewer, albedo, roughness):
    """With the cosine, term by term from the half vector."""

    def dot(a, b):
        return (a * b).sum(axis=-1, keepdims=True)

    half, alpha = unit(to_light + to_viewer), roughness**2
    ci, co, k = dot(normal, to_light).clip(0), dot(normal, to_viewer).clip(1e-4), alpha / 2
    spread = alpha**2 / (math.pi * (dot(normal, half) ** 2 * (alpha**2 - 1) + 1) ** 2)
    fresnel = 0.04 + 0.96 * (1 - dot(to_light, half)) ** 5
    masking = ci * co / ((ci * (1 - k) + k) * (co * (1 - k) + k))
    return ci * (1 - fresnel) * albedo / math.pi + spread * fresnel * masking / (4 * co)


def meet(origins, directions):
    """The distance along unit rays to the scene, or infinity, and the normal and albedo there."""
    origins = np.broadcast_to(origins, directions.shape)
    offset = origins - BALL
    b = (directions * offset).sum(-1)
    root = b**2 - (offset**2).sum(-1) + RADIUS**2
    t = np.where(root > 0, -b - np.sqrt(root.clip(0)), -1)
    normal = (offset + t[..., None] * directions) / RADIUS
    depth, albedo = np.where(t > 0, t, np.inf), np.zeros_like(directions) + BLUE
    for box in (FLOOR, WALL):
        faces = (np.array(box)[:, None] - origins) / (directions + 1e-12)
        enters, leaves = faces.min(axis=0), faces.max(axis=0).min(axis=-1)
        t = enters.max(axis=-1)
        nearer = (t > 0) & (t < leaves) & (t < depth)
        depth[nearer] = t[nearer]
        normal[nearer] = (-np.sign(directions) * np.eye(3)[enters.argmax(axis=-1)])[nearer]
        tiles = np.floor((origins + t[..., None] * directions)[..., :2] / 0.45 + 0.5).sum(-1) % 2
        colour = np.where(tiles[..., None], WHITE, GREY) if box is FLOOR else albedo * 0 + RED
        albedo[nearer] = colour[nearer]
    return depth, normal, albedo


def see(pose, size=SIZE):
    """Unit rays through the pixels' centres, and what they meet."""
    x, y = np.meshgrid(*[(np.arange(size) + 0.5 - size / 2) * 2 * math.tan(ANGLE / 2) / size] * 2)
    rays = unit(np.stack([x, -y, -np.ones_like(x)], axis=-1) @ pose[:3, :3].T).reshape(-1, 3)
    return rays, *meet(pose[:3, 3], rays)


def photo(pose, lights, size=SIZE):
    """Linear and premultiplied, from 4 rays a pixel, with point lights and no bounce."""
    rays, depth, normal, albedo = see(pose, 2 * size)
    hit = np.isfinite(depth)
    points = pose[:3, 3] + rays[hit] * depth[hit, None]
    pixels = np.zeros((len(rays), 4))
    pixels[hit, 3] = 1
    for light in lights:
        offset = light["position"] - points
        distance = np.linalg.norm(offset, axis=-1, keepdims=True)
        seen = meet(points + 1e-4 * normal[hit], unit(offset))[0][:, None] > distance
        shading = brdf(normal[hit], unit(offset), -rays[hit], albedo[hit], ROUGHNESS)
        pixels[hit, :3] += shading * seen * light["intensity"] / distance**2
    return pixels.reshape(size, 2, size, 2, 4).mean(axis=(1, 3))


def above(index, count, shift, distance):
    height, turn = 0.2 + 0.7 * ((index * 0.37 + shift) % 1), 2 * math.pi * index / count + shift
    level = math.sqrt(1 - height**2)
    return distance * np.array([level * math.cos(turn), level * math.sin(turn), height])


def lamp(position, intensity=(40, 40, 40)):
    return {"type": "point", "position": list(position), "intensity": list(intensity)}


def write_dataset(folder, *, bits=None, flash=False, gain=1.0):
    """EXR, or PNG of so many bits. A flash is not stated. `gain` brightens the photos alone."""
    for split, count, shift in (("train", 40, 0.0), ("test", 3, 0.45)):
        (folder / split).mkdir(parents=True)
        frames = []
        for index in range(count):
            pose = look_at(above(index, count, shift, 3.6), (0, 0, -0.2))
            by_flash = flash and split == "train"
            lights = [lamp(pose[:3, 3] if by_flash else above(7 * index, count, shift + 0.9, 4))]
            pixels = photo(pose, lights) * (gain, gain, gain, 1)
            name = f"{split}/r_{index}.{'png' if bits else 'exr'}"
            write_photo(folder / name, pixels, bits)
            frames.append({"file_path": name, "transform_matrix": pose.tolist()})
            frames[-1] |= {} if by_flash else {"lights": lights}
        document = {"camera_angle_x": ANGLE, "frames": frames}
        (folder / f"transforms_{split}.json").write_text(json.dumps(document))
    return folder


def write_photo(path, pixels, bits):
    if not bits:
        OpenEXR.File({}, {"RGBA": pixels.astype(np.float32)}).write(str(path))
        return
    linear = (pixels[..., :3] / pixels[..., 3:].clip(1e-9)).clip(0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    stored = (np.dstack([encoded, pixels[..., 3]]) * (2**bits - 1)).round()
    path.write_bytes(imagecodecs.png_encode(stored.astype(f"uint{bits}")))


def write_map(path, rows=64, sky=(0.0, 0.0, 0.0), sun=None, power=(3.0, 2.0, 1.0)):
    """An even sky, and perhaps one pixel towards `sun` that gives an irradiance of `power`.

    Returns the direction of that pixel's centre.
    """
    picture, centre = np.zeros((rows, 2 * rows, 3), dtype=np.float32) + sky, None
    if sun is not None:
        x, y, z = unit(np.array(sun, dtype=float))
        row = int(math.acos(z) / math.pi * rows)
        column = int((0.5 - math.atan2(y, x) / (2 * math.pi)) * 2 * rows)
        top, bottom = (math.cos(math.pi * edge / rows) for edge in (row, row + 1))
        picture[row, column] += np.divide(power, (top - bottom) * math.pi / rows)
        polar, turn = math.pi * (row + 0.5) / rows, math.pi * (1 - (column + 0.5) / rows)
        level = math.sin(polar)
        centre = np.array([level * math.cos(turn), level * math.sin(turn), math.cos(polar)])
    picture = picture.astype(np.float32)
    if path.suffix.lower() == ".hdr":
        path.write_bytes(imagecodecs.rgbe_encode(picture, header=True))
    else:
        OpenEXR.File({}, {"RGB": picture}).write(str(path))
    return centre
