"""A pyramid of trilinear grids in one table, with its own sparse optimiser."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.kernels import runtime
from engine.kernels.lookup import LevelArrays
from engine.kernels.optimiser import update_touched
from engine.kernels.probe import level_gains
from engine.kernels.types import LANES
from engine.sequences import PLASTIC_STEPS
from engine.volume.space import GridSpace

_BLOCK = 16  # floats that share a flag and a running mean square
_ALIGNMENT = 32 * _BLOCK  # the update reads flags in groups of 32


class GridPyramid(nn.Module):
    """Levels with up to `2**table_bits` vertices are dense; finer ones are hashed.

    Backward passes add to `gradient` and flag `touched`; `update` applies and clears them.
    A dense autograd gradient would cost more to zero than a whole step takes.
    """

    def __init__(
        self,
        space: GridSpace,
        resolutions: Sequence[float],
        cutoffs: Sequence[float],
        channels: int,
        table_bits: int,
    ) -> None:
        """A level of `resolution` cells per unit length fades out at footprint `cutoff`."""
        super().__init__()
        self.space, self.resolutions = space, tuple(resolutions)
        self.active = len(resolutions)
        layout, self._ends = [], [0]
        for resolution in resolutions:
            x, y, z = (cells + 1 for cells in space.box.cell_counts(resolution))
            size = min(x * y * z, 2**table_bits)
            if size == x * y * z:
                layout.append((self._ends[-1], x, x * y, -1))
            else:
                # These strides keep colliding vertices far apart.
                stride_y, stride_z = (int(size * stride) for stride in PLASTIC_STEPS)
                layout.append((self._ends[-1], stride_y, stride_z, size - 1))
            # One entry spare, for the x-neighbour of the last.
            self._ends.append(self._ends[-1] + (size // _ALIGNMENT + 1) * _ALIGNMENT)
        sizes = list(zip(resolutions, cutoffs, strict=True))
        spare = LANES - len(resolutions)
        self.layout = torch.tensor(layout, dtype=torch.int32, device=space.device)
        self.sizes = torch.tensor(sizes, dtype=torch.float32, device=space.device)
        self._lanes = [F.pad(each.T, (0, spare)).flatten() for each in (self.layout, self.sizes)]
        self.table = nn.Parameter(torch.zeros(self._ends[-1], channels, device=space.device))
        blocks = self.table.numel() // _BLOCK
        self.gradient = torch.zeros_like(self.table)
        self.touched = torch.zeros(blocks, dtype=torch.uint8, device=space.device)
        self.moments = torch.zeros(blocks, 2, device=space.device)

    @property
    def levels(self) -> LevelArrays:
        layout, sizes = self._lanes
        return LevelArrays(layout, sizes, self.active)

    @property
    def floats(self) -> Tensor:
        """The table as kernels read it."""
        return self.table.detach().view(-1)

    @property
    def sink(self) -> tuple[Tensor, Tensor, int, bool]:
        """The last arguments of a kernel that adds to the gradient."""
        atomic = runtime.needs_atomics(self.space.device)
        writers = 2 * self.table.shape[1] if atomic else torch.get_num_threads()
        return self.gradient, self.touched, writers, atomic

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discard what backward passes have added since the last `update`."""
        self.gradient.zero_()
        self.touched.zero_()

    def update(self, rate: float, memory: float, decay: float = 0.0) -> None:
        """One RMSProp step, with decoupled weight decay, on what the last backward touched."""
        blocks = self._ends[self.active] * self.table.shape[1] // _BLOCK
        update_touched(
            self.floats.view(-1, 4),
            self.gradient.view(-1, 4),
            self.moments,
            self.touched[:blocks].view(torch.uint32),
            rate,
            memory,
            decay,
        )

    @torch.no_grad()
    def paint(self, level: int, values: Callable[[Tensor], Tensor]) -> None:
        """Set a level's first channel from a function of its vertices' places in grid space."""
        resolution, (offset, *strides, mask) = self.resolutions[level], self.layout[level]
        counts = self.space.box.cell_counts(resolution)
        x, y, z = torch.cartesian_prod(*(torch.arange(n + 1, device=mask.device) for n in counts)).T
        entries = offset + ((y * strides[0] + z * strides[1] + x) & mask)
        self.table[entries, 0] = values(torch.stack([x, y, z], dim=-1) / resolution)

    def gains(self, footprints: Float[Tensor, " samples"]) -> Float[Tensor, "samples levels"]:
        """How much of each level a cone of each footprint sees."""
        gains = footprints.new_zeros(len(footprints), len(self.resolutions))
        if len(footprints):
            level_gains(self.levels, footprints, gains)
        return gains

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.active, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        if not 1 <= int(state) <= len(self.resolutions):
            raise ValueError(f"a grid cannot have {int(state)} active levels")
        self.active = int(state)
