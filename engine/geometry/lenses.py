"""Lenses: between directions in a camera and its image plane, in focal lengths.

Here x is right, y is down and z is ahead. A *projection* puts a direction on an ideal plane, and
distortion then moves it to where it is seen.
"""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

Projection = Literal["perspective", "fisheye", "equirectangular"]
# Radial, tangential and thin-prism terms, as in OpenCV. A lens may leave out the last ones.
COMMON_COEFFICIENTS = ("k1", "k2", "k3", "p1", "p2", "k4", "s1", "s2")
# Then the denominator of OpenCV's rational model, which it calls k4 to k6; and a final shear, which
# adds skew_x * y to x and skew_y * x to y.
COEFFICIENTS = (*COMMON_COEFFICIENTS, "d1", "d2", "d3", "skew_x", "skew_y")

_Plane = Float[Tensor, "points 2"]
_Slopes = tuple[Tensor, Tensor, Tensor, Tensor]  # of seen x by x and by y, then of seen y
_MOST_ROUNDS = 12
_TOLERANCE = 2e-6
_LEAST_AREA = 0.01  # where a lens model folds over, outside its valid field, rays stay finite


def unproject(plane: _Plane, projection: Projection) -> Float[Tensor, "points 3"]:
    """Directions with z = 1 for a perspective lens, and otherwise of unit length."""
    if projection == "perspective":
        return F.pad(plane, (0, 1), value=1.0)
    if projection == "fisheye":
        angle = torch.hypot(plane[:, :1], plane[:, 1:])
        return torch.cat([plane * torch.sinc(angle / torch.pi), angle.cos()], dim=-1)
    around, down = plane.unbind(dim=-1)
    return torch.stack([around.sin() * down.cos(), down.sin(), around.cos() * down.cos()], dim=-1)


def project(points: Float[Tensor, "points 3"], projection: Projection) -> tuple[_Plane, Tensor]:
    """The inverse of `unproject`, and how many times its direction each point is."""
    x, y, z = points.unbind(dim=-1)
    if projection == "perspective":
        return points[:, :2] / z.abs().clamp_min(1e-12)[:, None], z
    if projection == "fisheye":
        aside = torch.hypot(x, y).clamp_min(1e-12)
        return points[:, :2] * (torch.atan2(aside, z) / aside)[:, None], points.norm(dim=-1)
    angles = [torch.atan2(x, z), torch.atan2(y, torch.hypot(x, z))]
    return torch.stack(angles, dim=-1), points.norm(dim=-1)


def distort(plane: _Plane, coefficients: Float[Tensor, "#points terms"]) -> _Plane:
    return torch.stack(_distort(plane[:, 0], plane[:, 1], coefficients)[:2], dim=-1)


def undistort(
    seen: _Plane, coefficients: Float[Tensor, "#points terms"]
) -> tuple[_Plane, Float[Tensor, "points 2 2"]]:
    """The ideal points, and how each moves as the seen one goes right and down."""
    x, y = seen_x, seen_y = seen.T.contiguous()
    for _ in range(_MOST_ROUNDS):  # of Newton's method
        at_x, at_y, (a, b, c, d) = _distort(x, y, coefficients)
        area = (a * d - b * c).clamp_min(_LEAST_AREA)
        off_x, off_y = seen_x - at_x, seen_y - at_y
        step_x, step_y = (d * off_x - b * off_y) / area, (a * off_y - c * off_x) / area
        x, y = x + step_x.clamp(-0.5, 0.5), y + step_y.clamp(-0.5, 0.5)
        # The error after a step is about its square.
        if not (step_x.square() + step_y.square() > _TOLERANCE).any():
            break
    moves = torch.stack([d, -c, -b, a], dim=-1) / area[:, None]
    return torch.stack([x, y], dim=-1), moves.clamp(-100, 100).view(-1, 2, 2)


def _distort(x: Tensor, y: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor, _Slopes]:
    """`coefficients` has a column for each of `COMMON_COEFFICIENTS`, or of `COEFFICIENTS`."""
    k1, k2, k3, p1, p2, k4, s1, s2, *extra_terms = coefficients.T.contiguous()
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    slope = k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * (4 * k4)))  # of `radial`, by r2
    if extra_terms:
        d1, d2, d3, skew_x, skew_y = extra_terms
        denominator = 1 + r2 * (d1 + r2 * (d2 + r2 * d3))
        denominator = denominator.where(denominator.abs() > 1e-6, 1e-6)
        radial = radial / denominator
        slope = (slope - radial * (d1 + r2 * (2 * d2 + r2 * (3 * d3)))) / denominator
    gain = radial + 2 * (p2 * x + p1 * y)
    by_x, by_y = 2 * (slope * x + p2), 2 * (slope * y + p1)  # the slopes of `gain`
    shift_x, shift_y = p2 + s1, p1 + s2
    a, b = gain + x * (by_x + 2 * shift_x), x * by_y + 2 * shift_x * y
    c, d = y * by_x + 2 * shift_y * x, gain + y * (by_y + 2 * shift_y)
    x, y = x * gain + shift_x * r2, y * gain + shift_y * r2
    if extra_terms:
        jacobian = (a + skew_x * c, b + skew_x * d, c + skew_y * a, d + skew_y * b)
        return x + skew_x * y, y + skew_y * x, jacobian
    return x, y, (a, b, c, d)


def trim_coefficients(distortion: Sequence[float]) -> tuple[float, ...]:
    """Return the common coefficients alone if the others are zero, which is faster to evaluate."""
    common_count = len(COMMON_COEFFICIENTS)
    return tuple(distortion if any(distortion[common_count:]) else distortion[:common_count])


def rolled(distortion: tuple[float, ...]) -> tuple[float, ...]:
    """The terms for a picture turned clockwise. (p2, p1) and (s1, s2) turn as vectors do."""
    terms = dict.fromkeys(COEFFICIENTS, 0.0) | dict(zip(COEFFICIENTS, distortion, strict=False))
    turned = {"p1": terms["p2"], "p2": -terms["p1"], "s1": -terms["s2"], "s2": terms["s1"]}
    turned |= {"skew_x": -terms["skew_y"], "skew_y": -terms["skew_x"]}
    return trim_coefficients(tuple((terms | turned).values())) if distortion else ()
