"""The part of many small pose corrections that is one motion of the whole world."""

import torch
from jaxtyping import Float
from torch import Tensor

_ROUNDS = 4
_LEAST_VARIANCE = 1e-3  # as a share of the mean


def turns_of(
    corrections: Float[Tensor, "cameras 2 3"], axes: Float[Tensor, "cameras 3 3"]
) -> Float[Tensor, "cameras 3"]:
    """Each camera's whole turn: its swivel, and what keeps it on its subject as it shifts."""
    return corrections[:, 0] + torch.linalg.cross(axes[..., 2], corrections[:, 1])


def shared_drift(
    corrections: Float[Tensor, "cameras 2 3"],
    axes: Float[Tensor, "cameras 3 3"],
    places: Float[Tensor, "cameras 3"],
) -> tuple[Float[Tensor, "cameras 2 3"], Float[Tensor, "3 3"], Float[Tensor, "3"]]:
    """That part of each swivel and shift, then the motion's matrix and its shift.

    It is a least-squares fit of a turn, a shift and a zoom. Each kind of correction counts by how
    little it varies, since that is what the given poses had most nearly right.
    """
    eye = torch.eye(3, dtype=places.dtype, device=places.device).expand(len(places), 3, 3)
    by_shift = torch.cat([-_crossing(places), eye, places[..., None]], dim=-1)
    by_turn = torch.cat([eye, torch.zeros_like(by_shift[..., 3:])], dim=-1)
    effects = torch.stack([by_turn - _crossing(axes[..., 2]) @ by_shift, by_shift], dim=1)
    # In each camera's own axes, where errors of one kind are alike.
    local = (axes.mT[:, None] @ effects).flatten(1, 2).double()
    rest = wanted = (corrections @ axes).flatten(1).double()
    for _ in range(_ROUNDS):
        variances = rest.square().mean(dim=0)
        weights = 1 / (variances / (variances.mean() + 1e-30) + _LEAST_VARIANCE)
        normal = torch.einsum("cki,k,ckj->ij", local, weights, local)
        normal.diagonal().add_(1e-6 * len(places))  # cameras at one spot leave the zoom free
        motion = torch.linalg.solve(normal, torch.einsum("cki,k,ck->i", local, weights, wanted))
        rest = wanted - local @ motion
    motion = motion.to(places.dtype)
    matrix = (1 + motion[6]) * torch.linalg.matrix_exp(_crossing(motion[None, :3])[0])
    return effects @ motion, matrix, motion[3:6]


def _crossing(vectors: Float[Tensor, "count 3"]) -> Float[Tensor, "count 3 3"]:
    """The matrices that take the cross product with these."""
    eye = torch.eye(3, dtype=vectors.dtype, device=vectors.device)
    return torch.linalg.cross(vectors[:, None], eye[None]).mT
