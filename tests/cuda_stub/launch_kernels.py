"""Launch every kernel on the CUDA back end, with CPU tensors. It needs the stub driver."""

import torch

from engine.jobs import finish
from engine.kernels import runtime
from engine.kernels.self_test import sum_values
from engine.volume.features import mean_features
from tests.helpers import CPU
from tests.test_kernels import MARCHING, aimable, make_field, make_grid, random_cones

# The stub writes no outputs. This fills new integer tensors with their maximum, not with garbage.
torch.use_deterministic_algorithms(True)
runtime._initialise_backend(torch.device("cuda"))
runtime._backend = "cpu"
runtime.needs_atomics = lambda _: True

field, features, cones = make_field(CPU), make_grid(CPU, 4, 1.0), aimable(random_cones())
trace = field.trace(cones, MARCHING)
normals = field.normals(cones, trace.picks)
(mean_features(features, cones, trace.picks).sum() + normals.sum()).backward()
features.update(rate=0.1, memory=0.9)
field.trace_inference(cones, MARCHING)
features.gains(field.samples(random_cones(), MARCHING).footprints)
field.occupancy.touching_widths(cones)
finish(field.prune(1.0))
sum_values(torch.ones(2), torch.zeros(1))
