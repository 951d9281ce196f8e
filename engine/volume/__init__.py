"""Fields on grid pyramids, as torch modules around the kernels."""
