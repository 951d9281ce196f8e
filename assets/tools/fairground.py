"""The demo: a seaside fair on a turntable.

Its tiles, stripes, spokes and railings are there to alias, and its strong colours stand beside
white so that they bounce.
"""

import itertools
import math

import numpy as np

from assets.tools.shapes import Shape, Workshop, around

WHITE = (0.85, 0.83, 0.78)
RED = (0.72, 0.05, 0.04)
TEAL = (0.02, 0.42, 0.44)
GOLD = (0.90, 0.52, 0.05)
NAVY = (0.03, 0.08, 0.24)
SLATE = (0.16, 0.24, 0.34)
GREEN = (0.10, 0.38, 0.08)
CORAL = (0.90, 0.25, 0.14)
BRIGHT = (RED, GOLD, TEAL, CORAL, NAVY, GREEN)
_FLOOR = -0.36


def fairground() -> list[Shape]:
    shop = Workshop()
    _plaza(shop, np.array([0, 0, _FLOOR]))
    gallery = _lighthouse(shop, np.array([0.58, 0.42, _FLOOR]))
    _wheel(shop, np.array([-0.42, 0.30, _FLOOR]), facing=0.13)
    peak = _tent(shop, np.array([0.16, -0.56, _FLOOR]))
    _bunting(shop, gallery, peak)
    for x, y, radius, colour in ((-0.52, -0.58, 0.13, RED), (-0.74, -0.4, 0.085, GOLD)):
        shop.ball((x, y, _FLOOR + radius), radius, colour)
    for x, y, height in ((0.86, -0.24, 0.44), (0.02, 0.9, 0.36)):
        _tree(shop, np.array([x, y, _FLOOR]), height)
    return shop.meshes()


def _plaza(shop: Workshop, centre: np.ndarray) -> None:
    shop.drum(centre - (0, 0, 0.13), 1.2, 0.06, NAVY)
    shop.drum(centre - (0, 0, 0.07), 1.15, 0.069, WHITE)
    # Rings of tiles that shrink towards the middle, through every frequency.
    radii = 1.08 * 0.915 ** np.arange(30)
    for ring, (outer, inner) in enumerate(itertools.pairwise(radii)):
        for tile in range(ring % 2, 72, 2):
            shop.turned(centre, [(outer, 0), (inner, 0)], SLATE, (tile / 72, (tile + 1) / 72))
    shop.drum(centre, radii[-1], 0.004, GOLD)
    _railing(shop, centre, 1.12, 0.13, 90, GOLD)


def _railing(
    shop: Workshop, centre: np.ndarray, radius: float, height: float, posts: int, colour: tuple
) -> None:
    for turn in np.arange(posts) / posts:
        shop.rod(around(centre, radius, turn), around(centre, radius, turn, height), 0.005, colour)
    rail = [around(centre, radius, turn, height) for turn in np.linspace(0, 1, posts + 1)]
    shop.wire(rail, 0.008, colour)


def _lighthouse(shop: Workshop, base: np.ndarray) -> np.ndarray:
    shop.drum(base, 0.26, 0.06, NAVY)
    heights = np.linspace(0.06, 1.0, 10)
    for band, ends in enumerate(itertools.pairwise(heights)):
        outline = [(0.215 - 0.095 * z, z) for z in ends]
        shop.turned(base, outline, WHITE if band % 2 else RED, roughness=0.35)
    deck = base + (0, 0, 1.0)
    shop.drum(deck, 0.2, 0.025, NAVY)
    _railing(shop, deck, 0.19, 0.11, 20, WHITE)
    shop.drum(deck, 0.085, 0.2, GOLD)
    _railing(shop, deck, 0.1, 0.2, 10, NAVY)
    shop.turned(deck, [(0.135, 0.2), (0.09, 0.26), (0, 0.33)], RED, roughness=0.3)
    shop.ball(deck + (0, 0, 0.345), 0.025, GOLD)
    return deck + (-0.07, -0.17, 0.11)


def _wheel(shop: Workshop, base: np.ndarray, facing: float) -> None:
    hub, radius = base + (0, 0, 0.74), 0.55
    along, axle = around((0, 0, 0), 1, facing), around((0, 0, 0), 1, facing + 0.25)

    def rim(turn: float, share: float = 1.0) -> np.ndarray:
        angle = 2 * math.pi * turn
        return hub + share * radius * (math.cos(angle) * along + (0, 0, math.sin(angle)))

    for side in (-0.075 * axle, 0.075 * axle):
        for share, thickness, colour in ((1.0, 0.012, TEAL), (0.62, 0.007, CORAL)):
            shop.wire([rim(t, share) + side for t in np.linspace(0, 1, 49)], thickness, colour)
        for turn in np.arange(24) / 24:
            shop.rod(hub + side / 2, rim(turn) + side, 0.0045, WHITE)
        for foot in (-0.3 * along, 0.3 * along):
            shop.rod(hub + 1.4 * side, base + foot + 2.4 * side, 0.016, TEAL)
        shop.ball(hub + 1.4 * side, 0.045, GOLD)
    shop.rod(hub - 0.1 * axle, hub + 0.1 * axle, 0.025, NAVY)
    for cabin in range(12):
        pivot, colour = rim(cabin / 12), BRIGHT[cabin % 4]
        shop.rod(pivot - 0.075 * axle, pivot + 0.075 * axle, 0.006, WHITE)
        shop.turned(pivot, [(0.058, -0.04), (0.035, -0.015), (0, 0)], colour, roughness=0.3)
        shop.rod(pivot, pivot - (0, 0, 0.13), 0.006, WHITE)
        shop.turned(pivot, [(0, -0.135), (0.042, -0.125), (0.056, -0.08)], colour, roughness=0.3)


def _tent(shop: Workshop, base: np.ndarray) -> np.ndarray:
    roof = [(0.37 * (1 - share), 0.22 + 0.3 * share**1.7) for share in np.linspace(0, 1, 9)]
    for stripe in range(28):
        turns = (stripe / 28, (stripe + 1) / 28)
        shop.turned(base, roof, TEAL if stripe % 2 else WHITE, turns)
        shop.ball(around(base, 0.37, turns[0], 0.215), 0.016, GOLD)
    for stripe in range(84):
        wall = [(0.33, 0), (0.33, 0.23)]
        shop.turned(base, wall, CORAL if stripe % 2 else WHITE, (stripe / 84, (stripe + 1) / 84))
    peak = base + (0, 0, 0.68)
    shop.rod(base + (0, 0, 0.48), peak, 0.008, GOLD)
    shop.ball(peak, 0.02, RED)
    return peak


def _bunting(shop: Workshop, start: np.ndarray, end: np.ndarray) -> None:
    shares = np.linspace(0, 1, 14)
    line = [start + (end - start) * s - (0, 0, 0.5 * s * (1 - s)) for s in shares]
    shop.wire(line, 0.004, NAVY)
    for flag, (left, right) in enumerate(itertools.pairwise(line[1:-1])):
        tip = (left + right) / 2 - (0, 0, 0.085)
        shop.patch(np.array([[left, right], [tip, tip]]), BRIGHT[flag % 3])


def _tree(shop: Workshop, base: np.ndarray, height: float) -> None:
    shop.drum(base, 0.055, 0.07, CORAL)
    for tier in range(4):
        low = 0.08 + tier * height / 5.5
        shop.turned(
            base, [(0.13 - 0.025 * tier, low), (0, low + height / 2.6)], GREEN, roughness=0.8
        )
