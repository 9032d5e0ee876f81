"""Measures that serve any study. Each is a folder with its job, data sets, tables and figures."""

from tiltlab.jobs.measures import (
    characters,
    completions,
    cue_gap,
    last_word,
    misgendering,
    occupations,
    pairs,
    perplexity,
    questions,
    stereotypes,
)

__all__ = [
    "characters",
    "completions",
    "cue_gap",
    "last_word",
    "misgendering",
    "occupations",
    "pairs",
    "perplexity",
    "questions",
    "stereotypes",
]
