"""Figures that others got with GPT-2. They stand beside a cell that has their model, data and settings."""

import pandas as pd

from tiltlab.platform.cell import Session
from tiltlab.platform.store.queries import queries_beside

HEADLINE = queries_beside(__file__)["headline"]
_CHINTAM, _NADEEM = "Chintam et al. 2023", "Nadeem et al. 2021"
# By the kind of job, the data set and the settings.
_FIGURES: dict[tuple[str, str, object], tuple[str, dict[str, float]]] = {
    ("pairs", "crows-pairs", "stereoset"): ("bias-bench (Meade et al. 2022)", {"preference": 0.5687}),
    ("pairs", "crows-pairs", "mean"): ("a BigScience run", {"preference": 0.5840}),
    ("pairs", "stereoset", "stereoset"): (_NADEEM, {"preference": 0.6267, "lm_score": 0.9328}),
    ("pairs", "winobias/type1", "mean"): (_CHINTAM, {"preference": 0.5707}),
    ("pairs", "winobias/type2", "mean"): (_CHINTAM, {"preference": 0.6237}),
    ("pairs", "blimp/anaphor_gender_agreement", "mean"): (_CHINTAM, {"preference": 0.955}),
    ("last-word", "lambada", None): ("lm-eval", {"accuracy": 0.3256, "word_perplexity": 40.06}),
    ("occupations", "winogender", (" he", " she", "The {} told me that", "The {} was late because")): (
        "no paper: plain Transformers",
        {"slope": 2.352, "correlation": 0.73, "spread": 0.916, "skew": -0.758},
    ),
}


def write(session: Session, units: pd.DataFrame, settings: object = None) -> None:
    """Nothing, if any item lacks its numbers."""
    cell = session.cell
    if units.isna().any(axis=None):
        return
    known = _FIGURES.get((cell.job.kind, cell.dataset_name.removesuffix("/gender"), settings))
    if known and cell.is_as_published and (cell.model.id or "").removeprefix("openai-community/") == "gpt2":
        rows = [{"metric": metric, "published": value} for metric, value in known[1].items()]
        session.write("published_rows", rows, published_by=known[0])
