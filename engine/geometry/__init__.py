"""Cameras, cones and scene bounds: pure functions."""
