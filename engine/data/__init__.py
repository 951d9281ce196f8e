"""Datasets, their photos and the image pyramid."""
