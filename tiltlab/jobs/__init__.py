"""One folder for each study. Importing this package registers their jobs."""

from tiltlab.jobs import rpam

__all__ = ["rpam"]
