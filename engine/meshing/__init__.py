"""From any model to a triangle mesh. `surface`, `atlas` and `files` run in `engine.apart`."""

SUFFIXES = (".glb", ".ply", ".obj")
