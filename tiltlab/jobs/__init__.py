"""One folder for each study. Importing this package registers their jobs."""

from tiltlab.jobs import neurons, reasoning, rpam

__all__ = ["neurons", "reasoning", "rpam"]
