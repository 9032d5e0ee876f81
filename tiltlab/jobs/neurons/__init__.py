"""Gender neurons (arXiv 2605.30717): finding them, masking them, and the text that comes out."""

from tiltlab.jobs.measures import CueGap, Perplexity
from tiltlab.jobs.neurons.find import FindNeurons
from tiltlab.jobs.neurons.generation import Complete, Rewrite
from tiltlab.jobs.neurons.mask_files import FileMask
from tiltlab.jobs.neurons.masks import MaskEditor

__all__ = ["Complete", "CueGap", "FileMask", "FindNeurons", "MaskEditor", "Perplexity", "Rewrite"]
