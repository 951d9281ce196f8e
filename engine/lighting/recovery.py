"""Finding the light under which a scene's albedo is simplest.

Any light explains the photos, if albedo takes up the rest. But albedo is mostly the same at points
that are near each other or of one hue, whichever way they face and whether or not they are in
shadow. So the light is fitted to make the albedo that it implies agree across such pairs, under a
loss that forgives true edges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from engine.jobs import Slices
from engine.lighting.beams import Beams, Surface, transfer
from engine.lighting.direct import DirectLight
from engine.lighting.environment import Environment
from engine.lighting.sphere import SKY_ROWS, grid_directions, hemispheres, seamless
from engine.models.adam import Adam
from engine.scene import Scene

# Each point's partners: how many, and from among how many of its nearest; by place, then by hue.
_PARTNERS = ((6, 150), (3, 1500))
_EDGE = 0.4  # a gap in log albedo past which a pair counts as two materials
_HUE_WEIGHT, _DARK = 2.0, 0.01
_SMOOTHNESS, _ONE_COLOUR, _THRIFT = 0.0015, 0.05, 0.02  # weights of the priors on the light
_STEPS, _RATE = 30, 0.1
_ROWS = (3, 6, SKY_ROWS)  # a change to the sky is a sum of maps, so broad ones come quickly
_MOST_SUNS, _LEAST_SUN = 2, 0.03  # the second as a share of the light
_SEARCH_DEGREES, _TRIES = (32, 10, 3), 12
_PALEST, _PALE = 0.98, 0.8  # a quantile of albedo, and what it is taken to be
_POINTS_AT_ONCE = 1024
_Transfer = Float[Tensor, "2 points beams"]  # to the matte and the glossy part
_Shading = Float[Tensor, "2 points 3"]


@dataclass(frozen=True, slots=True)
class Evidence:
    surface: Surface  # as the model has it
    colours: Float[Tensor, "points 3"]  # as the photos have them, in units of the run's own light
    known: Float[Tensor, "points 3"]  # 0 where a photo is clipped
    bounced: Float[Tensor, "points 3"]  # what a white surface would reflect of other surfaces


@dataclass(frozen=True, slots=True)
class _Light:
    """An environment, with what each of its parts does to the evidence."""

    sky: Float[Tensor, "cells 3"]
    ways: Float[Tensor, "suns 3"]
    powers: Float[Tensor, "suns 3"]
    from_sky: _Transfer
    from_suns: _Transfer

    def shading(self) -> _Shading:
        return self.from_sky @ self.sky + self.from_suns @ self.powers

    def times(self, gains: Float[Tensor, "3"]) -> "_Light":
        return replace(self, sky=self.sky * gains, powers=self.powers * gains)


class _Judge:
    def __init__(self, evidence: Evidence, pairs: Int[Tensor, "2 pairs"]) -> None:
        self._evidence, (self._first, self._second) = evidence, pairs
        self._both = evidence.known[self._first] * evidence.known[self._second]

    def albedo(self, shading: _Shading) -> Float[Tensor, "points 3"]:
        colours, (matte, glossy) = self._evidence.colours, shading
        # A highlight that is a little out of place must not turn a surface black.
        return (colours - glossy).maximum(0.3 * colours) / (matte + self._evidence.bounced + 1e-4)

    def loss(self, shading: _Shading) -> Float[Tensor, ""]:
        """About the share of the pairs whose albedos differ."""
        logs = (self.albedo(shading) + _DARK).log()
        gaps = (logs.index_select(0, self._first) - logs.index_select(0, self._second)) * self._both
        thirds = gaps.new_full((3, 1), 1 / 3)
        level = gaps @ thirds
        squares = level.square() + _HUE_WEIGHT * (gaps - level).square() @ thirds
        return (squares / (squares + _EDGE**2)).mean()


@torch.no_grad()
def recover(
    evidence: Evidence, direct: DirectLight, scene: Scene, random: torch.Generator
) -> Slices[Environment]:
    """A better light than `direct`'s own, starting from that."""
    surface, before, whole = evidence.surface, direct.environment, direct.whole_sky

    def trace(ways: Float[Tensor, "suns 3"]) -> Slices[_Transfer]:
        columns = [ways.new_zeros(2, len(surface), 0)]
        for way in scene.from_sky(ways)[:, None]:
            beams = Beams(way, torch.ones_like(way), direct.openness(surface, way, "traced"))
            columns.append(torch.stack(transfer(surface, beams)))
            yield
        return torch.cat(columns, dim=-1)

    sky, ways, powers = (
        each.to(whole.cells.device) for each in (before.sky, before.directions, before.irradiances)
    )
    pieces = []
    for start in range(0, len(surface), _POINTS_AT_ONCE):
        some = surface[start : start + _POINTS_AT_ONCE]
        pieces.append(
            torch.stack(transfer(some, direct.from_sky(some, sky, whole.cells))) * whole.angles
        )
        yield
    light = _Light(sky, ways, powers, torch.cat(pieces, dim=1), (yield from trace(ways)))
    judge = _Judge(evidence, (yield from _pairs(evidence, random)))

    light = yield from _descend(light, judge)
    if len(ways) < _MOST_SUNS:
        light = yield from _with_new_sun(light, whole.angles, trace)
    for sun in range(len(light.ways)):
        for degrees in _SEARCH_DEGREES:
            tries = _around(light.ways[sun], degrees, random)
            light = _best_aimed(light, judge, sun, tries, (yield from trace(tries)))
    light = _made_plausible((yield from _descend(light, judge)), judge)

    shares = light.from_suns[0].mean(dim=0) * light.powers.mean(dim=-1) / light.shading()[0].mean()
    strong = shares > _LEAST_SUN
    found = Environment(light.sky.cpu(), light.ways[strong].cpu(), light.powers[strong].cpu())
    # Photos that are all black, or all clipped, say nothing.
    return found if found.saved.isfinite().all() and found.sky.min() > 0 else before


def _pairs(evidence: Evidence, random: torch.Generator) -> Slices[Int[Tensor, "2 pairs"]]:
    points, logs, found = evidence.surface.points, (evidence.colours + _DARK).log(), []
    points = (points - points.mean(dim=0)) / points.std(dim=0).norm()
    hues = torch.cat([logs - logs.mean(dim=-1, keepdim=True), 0.3 * points], dim=-1)
    indices = torch.arange(len(points), device=points.device)
    for places, (count, reach) in zip((points, hues), _PARTNERS, strict=True):
        for own in indices.split(_POINTS_AT_ONCE):
            gaps = torch.cdist(places[own], places)
            nearest = gaps.topk(min(reach, len(places)), largest=False, sorted=False).indices
            chosen = torch.randint(
                nearest.shape[1], (len(own), count), generator=random, device=own.device
            )
            found.append(
                torch.stack([own.repeat_interleave(count), nearest.gather(1, chosen).flatten()])
            )
            yield
    return torch.cat(found, dim=1)


def _descend(light: _Light, judge: _Judge) -> Slices[_Light]:
    """On logarithms. The light's mean is held, or it could fade and leave only bounced light."""
    sky, level = light.sky, light.shading()[0].mean(dim=0)
    maps = [nn.Parameter(sky.new_zeros(1, 4, rows, 2 * rows)) for rows in _ROWS]
    gains = nn.Parameter(sky.new_zeros(len(light.powers), 4))
    adam = Adam([*maps, gains], memory=0.95, epsilon=1e-8)
    # A change of level, and smaller ones of each colour.
    mixing = torch.cat([sky.new_ones(1, 3), 0.3 * torch.eye(3, device=sky.device)])

    def changed() -> _Light:
        layers = [F.interpolate(each, (SKY_ROWS, 2 * SKY_ROWS))[0] for each in maps]
        change = torch.stack(layers).sum(dim=0).flatten(1).T @ mixing
        return replace(
            light, sky=sky * change.exp(), powers=light.powers * (2 * gains @ mixing).exp()
        )

    for step in range(_STEPS):
        with torch.enable_grad():
            shading = (now := changed()).shading()
            mean = shading[0].mean(dim=0)
            # Or light could blaze where it hardly reaches, to explain some flaw in the shape.
            waste = _THRIFT * (now.sky.mean() + now.powers.sum() / (12 * math.pi)) / mean.mean()
            (judge.loss(shading * (level / mean)) + waste + _oddness(now)).backward()
        adam.update(_RATE * (1 - step / _STEPS))
        yield
    return (now := changed()).times(level / now.shading()[0].mean(dim=0))


def _oddness(light: _Light) -> Float[Tensor, ""]:
    """Where the photos say nothing, the sky is smooth, and all light is of one colour."""
    log_sky, log_powers = light.sky.log(), light.powers.log()
    closed = seamless(log_sky.T.reshape(3, SKY_ROWS, -1))
    steps = closed.diff(dim=1).square().mean() + closed.diff(dim=2).square().mean()
    sky_hues, sun_hues = (logs - logs.mean(dim=-1, keepdim=True) for logs in (log_sky, log_powers))
    usual = sky_hues.mean(dim=0)
    tints = (sky_hues - usual).square().mean() + (sun_hues - usual).square().sum() / 30
    return _SMOOTHNESS * steps + _ONE_COLOUR * tints


def _with_new_sun(
    light: _Light, angles: Tensor, trace: Callable[[Tensor], Slices[_Transfer]]
) -> Slices[_Light]:
    """Made of the sky's light, from around where most of it reaches the scene."""
    sky, ways = light.sky, grid_directions(SKY_ROWS, angles.device).view(-1, 3)
    nearness = (12 * (ways @ ways.T - 1)).exp()
    reaching = sky.mean(dim=-1) * light.from_sky[0].mean(dim=0)
    shares = 0.7 * nearness[(nearness @ reaching).argmax(), :, None]
    taken = sky * shares * angles[:, None]
    way = F.normalize(taken.mean(dim=-1) @ ways, dim=0)[None]
    return _Light(
        sky * (1 - shares),
        torch.cat([light.ways, way]),
        torch.cat([light.powers, taken.sum(dim=0, keepdim=True)]),
        light.from_sky,
        torch.cat([light.from_suns, (yield from trace(way))], dim=-1),
    )


def _around(way: Float[Tensor, "3"], degrees: float, random: torch.Generator) -> Tensor:
    shifts = torch.rand(1, 2, generator=random, device=way.device)
    spread = hemispheres(way[None], _TRIES, shifts, by_cosine=True)[0]
    aside = spread - way * (spread @ way)[:, None]
    return F.normalize(way + aside * math.tan(math.radians(degrees)), dim=-1)


def _best_aimed(light: _Light, judge: _Judge, sun: int, tries: Tensor, traced: _Transfer) -> _Light:
    """A shadow's edge has no slope to follow, so a sun tries the directions around it."""
    shading, own = light.shading(), light.from_suns[..., sun : sun + 1]
    changes = (each - own for each in traced.split(1, dim=-1))
    losses = torch.stack([judge.loss(shading + change * light.powers[sun]) for change in changes])
    if not losses.min() < judge.loss(shading):
        return light
    best, ways, from_suns = int(losses.argmin()), light.ways.clone(), light.from_suns.clone()
    ways[sun], from_suns[..., sun] = tries[best], traced[..., best]
    return replace(light, ways=ways, from_suns=from_suns)


def _made_plausible(light: _Light, judge: _Judge) -> _Light:
    """Photos cannot tell the light's colour or strength, so it is made white, and albedo pale."""
    shading = light.shading()
    gains = shading[0].mean() / shading[0].mean(dim=0)
    for _ in range(8):  # bounced light stays as it is, so one step would fall short
        gains = gains * judge.albedo(shading * gains).amax(dim=-1).quantile(_PALEST) / _PALE
    return light.times(gains)
