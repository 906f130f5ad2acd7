"""Findings about the images, classes and splits of a dataset."""
