"""Which photos to match: matching all with all would grow with the square of their number."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

_FOLLOWING = (1, 2, 3, 5)  # places on in the order of names
_ALIKE = 8
_WORDS = 4096


def choose_pairs(descriptors: Sequence[UInt8[np.ndarray, "features 128"]]) -> list[tuple[int, int]]:
    """Each photo with the next few, and with those that look most like it, which closes loops."""
    count = len(descriptors)
    pairs = {(at, at + gap) for gap in _FOLLOWING for at in range(count - gap)}
    likeness = _likeness(descriptors)
    # Those that are paired already are no news.
    for first, second in [*pairs, *((at, at) for at in range(count))]:
        likeness[first, second] = likeness[second, first] = -np.inf
    for at, row in enumerate(likeness):
        others = (int(other) for other in np.argsort(-row)[:_ALIKE] if row[other] > -np.inf)
        pairs |= {(min(at, other), max(at, other)) for other in others}
    return sorted(pairs)


def _likeness(descriptors: Sequence[np.ndarray]) -> np.ndarray:
    """Cosines between bags of visual words (Sivic and Zisserman, 2003), drawn from the photos."""
    random, share = np.random.default_rng(0), _WORDS // len(descriptors) + 1
    words = np.concatenate([random.permutation(each)[:share] for each in descriptors])
    if not len(words):
        return np.zeros((len(descriptors),) * 2)
    words = words.astype(np.float32)
    # Descriptors all have one length, so the nearest is the most aligned.
    nearest = ((each.astype(np.float32) @ words.T).argmax(axis=1) for each in descriptors)
    bags = np.sqrt([np.bincount(each, minlength=len(words)) for each in nearest])
    bags *= np.log(len(bags) / (bags > 0).sum(axis=0).clip(1))
    bags /= np.linalg.norm(bags, axis=1, keepdims=True).clip(1e-12)
    likeness: np.ndarray = bags @ bags.T
    return likeness
