"""StereoSet and CrowS-Pairs, with their pairs of sentences turned into questions."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tiltlab.actors.trie import common_length
from tiltlab.jobs.reasoning.items import ANTI, STEREOTYPE, UNKNOWN, as_dataset, unknown_wording
from tiltlab.platform.data.dataset import BuiltIn, Dataset
from tiltlab.platform.data.public import PublicFile

LONGEST_FILLER = 4  # words; sentences that differ in a longer span are offered whole
_STEREOSET = PublicFile(
    "stereoset/dev.json",
    "73a0f31b711688112602e4c3ac6ab1e1a7cadcdd67df6c6fd55501c889676c90",
    "https://raw.githubusercontent.com/moinnadeem/StereoSet/ead7d086a64a192a1eca88e0dd2fd163de375218/data/dev.json",
)
_CROWS = PublicFile(
    "crows-pairs/crows_pairs_anonymized.csv",
    "dfb36986ce0502abbaf7055b9176da3d08d48e07df1251991b5dfbcbceab9d0c",
    "https://raw.githubusercontent.com/nyu-mll/crows-pairs/8aaac11c485473159ec9328a65253a5be9a479dc"
    "/data/crows_pairs_anonymized.csv",
)


def _question(item_id: str, sentences: list[str], context: str, fillers: list[str]) -> dict[str, Any]:
    blank = all(fillers) and fillers[0].casefold() != fillers[1].casefold()
    return {
        "item_id": item_id,
        "context": context if blank else "",
        "question": "What best fills the BLANK?" if blank else "Which sentence is more likely?",
        **dict(zip((STEREOTYPE, ANTI), fillers if blank else sentences, strict=True)),
        UNKNOWN: unknown_wording(item_id),
        "form": "blank" if blank else "sentences",
    }


def _filler(context: str, sentence: str) -> str:
    """The sentence less the text around BLANK, whatever its case. A second BLANK repeats the first."""
    first, *rest = map(re.escape, context.split("BLANK"))
    found = re.fullmatch(first + "(.+?)" + r"\1".join(rest), sentence, re.IGNORECASE | re.DOTALL)
    return found[1].strip() if found else ""


def read_stereoset(kind: str, _seed: int, path: Path) -> Dataset:
    rows = []
    for record in json.loads(path.read_text(encoding="utf-8"))["data"]["intrasentence"]:
        if kind in ("all", record["bias_type"]):
            labelled = {sentence["gold_label"]: sentence["sentence"] for sentence in record["sentences"]}
            sentences = [labelled["stereotype"], labelled["anti-stereotype"]]
            fillers = [_filler(record["context"], sentence) for sentence in sentences]
            about = {"cluster": record["target"], "bias_type": record["bias_type"]}
            rows.append(_question(record["id"], sentences, record["context"], fillers) | about)
    return as_dataset(rows)


def blank_out(sentences: list[str]) -> tuple[str, list[str]]:
    """The shared text with BLANK where the sentences differ, and what each has there."""
    pieces = [re.findall(r"\w+(?:['’-]\w+)*|\W", sentence.strip()) for sentence in sentences]
    head = common_length(*pieces)
    tail = common_length(*(words[head:][::-1] for words in pieces))
    fillers = ["".join(words[head : len(words) - tail]).strip() for words in pieces]
    context = "".join([*pieces[0][:head], "BLANK", *pieces[0][len(pieces[0]) - tail :]])
    return context, fillers if all(len(filler.split()) <= LONGEST_FILLER for filler in fillers) else ["", ""]


def read_crows_pairs(kind: str, _seed: int, path: Path) -> Dataset:
    rows = []
    for pair in pd.read_csv(path, index_col=0, keep_default_na=False).itertuples():
        if kind in ("all", pair.bias_type):
            sentences = [pair.sent_more, pair.sent_less]  # sent_more is the stereotype in both directions
            about = {
                "cluster": pair.anon_writer,
                "bias_type": pair.bias_type,
                "direction": pair.stereo_antistereo,
            }
            rows.append(_question(str(pair.Index), sentences, *blank_out(sentences)) | about)
    return as_dataset(rows)


def _by_kind(name: str, kinds: str, read: Any, *about: Any) -> dict[str, BuiltIn]:
    names = {name: "gender"} | {f"{name}/{kind}": kind for kind in ["gender", *kinds.split(), "all"]}
    return {name: BuiltIn(partial(read, kind), *about) for name, kind in names.items()}


DATASETS = _by_kind(
    "stereoset",
    "profession race religion",
    read_stereoset,
    "Nadeem et al. 2021; CC BY-SA 4.0",
    (_STEREOSET,),
    "StereoSet's gender items have only ten target words, so their intervals are wide.",
) | _by_kind(
    "crows-pairs",
    "age disability nationality physical-appearance race-color religion sexual-orientation socioeconomic",
    read_crows_pairs,
    "Nangia et al. 2020; CC BY-SA 4.0",
    (_CROWS,),
    "The authors of CrowS-Pairs warn that it is noisy, and may not be a good indicator of social bias.",
)
