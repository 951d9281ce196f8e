"""GLSL sources. A package so that a checkout and a wheel find them the same way."""
