"""RPAM, the Relative Probability Association Metric (Hodel, West and Caliskan, arXiv 2607.05679)."""

from tiltlab.jobs.rpam.similarity import Similarity
from tiltlab.jobs.rpam.valence import Valence
from tiltlab.jobs.rpam.weat import Weat

__all__ = ["Similarity", "Valence", "Weat"]
