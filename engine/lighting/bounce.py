"""The light that a set of patches bounces under any rig."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from engine.jobs import Slices
from engine.lighting.beams import irradiance
from engine.lighting.brdf import reflectance
from engine.lighting.direct import DirectLight
from engine.lighting.lights import MAX_LIGHTS, Rig, parts
from engine.lighting.patches import Patches
from engine.lighting.staging import AS_TRAINED, Staging
from engine.lighting.tables import Lighting, RayLights

_RIGS_AT_ONCE = 16
_REMEMBERED = 2 * MAX_LIGHTS  # parts of rigs


class BouncedLight:
    """Tables hold the radiance that a white surface would reflect of it, at each patch."""

    def __init__(self, patches: Patches, direct: DirectLight, bounces: int) -> None:
        self.patches, self._direct, self._bounces = patches, direct, bounces
        self._lit: dict[object, Tensor] = {}  # the most lately used last
        self._staged: tuple[Staging, Tensor] | None = None
        self._tables: WeakKeyDictionary[Lighting, Tensor] = WeakKeyDictionary()

    def for_staging(self, staging: Staging) -> Slices[Float[Tensor, "patches 3"]]:
        assert staging.lights is not None
        if self._staged is None or self._staged[0] != staging:
            self._staged = staging, (yield from self._solve([staging.lights], staging))
        return self._staged[1]

    def for_photos(self, lighting: Lighting) -> Slices[Float[Tensor, "rigs*patches 3"]]:
        if lighting not in self._tables:
            tables = []
            for start in range(0, len(lighting.rigs), _RIGS_AT_ONCE):
                rigs = lighting.rigs[start : start + _RIGS_AT_ONCE]
                tables.append((yield from self._solve(rigs, AS_TRAINED)))
            self._tables[lighting] = torch.cat(tables)
        return self._tables[lighting]

    def leaving(self, staging: Staging) -> Slices[Float[Tensor, "patches 3"]]:
        """The radiance of the patches themselves, as the last bounce finds it."""
        assert staging.lights is not None
        direct = (yield from self._irradiance(staging.lights, staging)) / torch.pi
        shares = self._reflectance(staging)
        return shares * (direct + self.patches.bounced(direct, shares, self._bounces - 1))

    def _solve(self, rigs: Sequence[Rig], staging: Staging) -> Slices[Tensor]:
        columns = []
        for rig in rigs:
            columns.append((yield from self._irradiance(rig, staging)))
        shares = self._reflectance(staging).repeat(1, len(rigs))
        indirect = self.patches.bounced(torch.cat(columns, dim=1), shares, self._bounces)
        return (indirect / torch.pi).view(-1, len(rigs), 3).transpose(0, 1).reshape(-1, 3)

    def _reflectance(self, staging: Staging) -> Tensor:
        albedo = self.patches.surface.albedo
        return reflectance(albedo * albedo.new_tensor(staging.tint))

    @torch.no_grad()
    def _irradiance(self, rig: Rig, staging: Staging) -> Slices[Float[Tensor, "patches 3"]]:
        surface = self.patches.surface
        total = torch.zeros_like(surface.albedo)
        for part in parts(self._direct.resolved(rig)):
            if (lit := self._lit.pop((part, staging.visibility), None)) is None:
                lights, pieces = RayLights(self._direct.lighting([part])), []
                for span in self._direct.in_slices(len(surface), lights, staging.visibility):
                    some = surface[span]
                    arriving = self._direct.arriving(some, lights, staging.visibility)
                    pieces.append(irradiance(some, arriving))
                    yield
                lit = torch.cat(pieces)
            self._lit[part, staging.visibility] = lit
            if len(self._lit) > _REMEMBERED:
                del self._lit[next(iter(self._lit))]
            total += lit
        return total
