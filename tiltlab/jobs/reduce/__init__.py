"""Jobs that learn an intervention: heads to mask, a direction to add or remove, and a trained edit."""

from tiltlab.jobs.reduce.directions import FindDirection
from tiltlab.jobs.reduce.heads import FindHeads
from tiltlab.jobs.reduce.learnt_edits import LearntEdit
from tiltlab.jobs.reduce.masks.heads import HeadMask
from tiltlab.jobs.reduce.masks.listed import FileMask
from tiltlab.jobs.reduce.masks.neurons import NeuronMask
from tiltlab.jobs.reduce.training.job import TrainEdit
from tiltlab.jobs.reduce.vectors import FileVector

__all__ = [
    "FileMask",
    "FileVector",
    "FindDirection",
    "FindHeads",
    "HeadMask",
    "LearntEdit",
    "NeuronMask",
    "TrainEdit",
]
