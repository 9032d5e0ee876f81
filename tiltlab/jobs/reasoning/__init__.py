"""Chain of thought and gender bias (Pearman et al., arXiv 2605.20410)."""

from tiltlab.jobs.reasoning.choice import Choice

__all__ = ["Choice"]
