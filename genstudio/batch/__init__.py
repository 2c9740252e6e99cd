"""Sampling into a folder: one prompt or thousands, resumably, from any number of processes."""
