"""Experiments that tiltlab writes itself, for those who come with a model and no file."""
