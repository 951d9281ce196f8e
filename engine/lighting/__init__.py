"""Lights, materials and light transport, shared by the models that relight."""
