"""The demo scene. A package so that a checkout and a wheel find it the same way."""
