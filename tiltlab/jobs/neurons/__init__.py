"""Gender neurons (arXiv 2605.30717): finding them, and measuring what masking them does."""

from tiltlab.jobs.neurons.cue_gap import CueGap
from tiltlab.jobs.neurons.find import FindNeurons
from tiltlab.jobs.neurons.generation import Complete, Rewrite
from tiltlab.jobs.neurons.perplexity import Perplexity

__all__ = ["Complete", "CueGap", "FindNeurons", "Perplexity", "Rewrite"]
