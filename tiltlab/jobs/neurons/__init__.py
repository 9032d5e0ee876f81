"""Gender neurons (arXiv 2605.30717): finding them, and measuring what masking them does."""

from tiltlab.jobs.neurons.complete import Complete

__all__ = ["Complete"]
