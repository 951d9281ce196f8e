"""Finding, on a CPU, the operations at which a GPU's host would have to wait for it."""

import traceback

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The host needs their results, or the sizes of those. The last is a copy from Python.
_WAITING = {"_local_scalar_dense", "nonzero", "_unique2", "equal", "masked_select", "lift_fresh"}


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.places = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        masked = name.startswith("index") and any(
            getattr(index, "dtype", None) == torch.bool
            for index in (args[1] if isinstance(args[1], list | tuple) else ())
        )
        if masked or (name in _WAITING and (name != "lift_fresh" or args[0].ndim)):
            frame = [each for each in traceback.extract_stack() if "engine" in each.filename][-1]
            self.places.append(f"{name} in {frame.name}: {frame.line}")
        return func(*args, **(kwargs or {}))
