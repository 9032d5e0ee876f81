"""From a condition's `mask:` to the neurons and scales that a model runs with, controls included."""
