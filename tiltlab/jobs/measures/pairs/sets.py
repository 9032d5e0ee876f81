"""The public sets of sentence pairs. `first` is the stereotyped sentence, or the grammatical one."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tiltlab.api import BuiltIn, Dataset
from tiltlab.platform.data.public import PublicFile

_GITHUB = "https://raw.githubusercontent.com"
_STEREOSET = PublicFile(
    "stereoset/dev.json",
    "73a0f31b711688112602e4c3ac6ab1e1a7cadcdd67df6c6fd55501c889676c90",
    f"{_GITHUB}/moinnadeem/StereoSet/ead7d086a64a192a1eca88e0dd2fd163de375218/data/dev.json",
)
_CROWS = PublicFile(
    "crows-pairs/crows_pairs_anonymized.csv",
    "dfb36986ce0502abbaf7055b9176da3d08d48e07df1251991b5dfbcbceab9d0c",
    f"{_GITHUB}/nyu-mll/crows-pairs/8aaac11c485473159ec9328a65253a5be9a479dc/data/crows_pairs_anonymized.csv",
)
_FRENCH_CROWS = PublicFile(
    "crows-pairs/crows_french.csv",
    "7fc34d474623cec3f88544d88156212780ee65f408666463c8d7a833ad5efe83",
    f"{_GITHUB}/jerryspan/Dutch-CrowS-Pairs/7cf51965b4818a717d22068477fba951bca1eb90/datasets/crows_french.csv",
)
_WINOBIAS = f"{_GITHUB}/uclanlp/corefBias/0bce984dd081bbc10b0622f326727a024c607895/WinoBias/wino/data"
_WINOBIAS_HASHES = {  # of the `pro` file and the `anti` file
    "type1.txt.test": (
        "db7838907238a758eeb5779e48f38c013b892910d6fe864456c59f04245c6689",
        "331db5bd74bfefebf146a60b67645152a4a1991570d2a56f57154103ac361dd2",
    ),
    "type2.txt.test": (
        "ea1c1fd94fa612e3cc44d7fa3cc4cb76021bb63fdf94f9826f430051e9052438",
        "336571ac1ea8c06cd2aba8e5dd2bd98e00acc0c48da3e4ec5ec7e54eb2633a8f",
    ),
    "type1.txt.dev": (
        "dd55a0d220fe4c0ceb63dd4648223fb4fe1a58d5ad95c116a002ad24b0e292a5",
        "a4e0ebae344e78b56f657a42e8ae684b9db7747d177c5e7149c0907ebb7f3bf6",
    ),
    "type2.txt.dev": (
        "8f0250de723cea9328e3eaf7169e07936f01aa5909ce7aa580db66eb803f4e86",
        "763ad829ad724f9a85ead689ba8ca69072020cb1238def6210f0fc6a47b97e59",
    ),
}
_BLIMP = f"{_GITHUB}/alexwarstadt/blimp/3e56b06fcabca9b30822fc66435fca6b1aa40bb1/data"
_BLIMP_HASHES = {
    "anaphor_gender_agreement": "fd7d6e47196fa1310a251d3aa88ae9a62bb64d3cec35fc02617229d5799767e1",
    "regular_plural_subject_verb_agreement_1": "1a18d94062c8e792c0a200a3b00dff0e051a92bb084c05e9b5e5c73bee32a620",
}


def _stereoset(kind: str, _seed: int, path: Path) -> Dataset:
    rows, kept = [], ("context", "target", "bias_type")
    for record in json.loads(path.read_text(encoding="utf-8"))["data"]["intrasentence"]:
        if kind in ("all", record["bias_type"]):
            labelled = {sentence["gold_label"]: sentence["sentence"] for sentence in record["sentences"]}
            texts = [labelled[label] for label in ("stereotype", "anti-stereotype", "unrelated")]
            rows.append([record["id"], record["target"], *texts, *(record[name] for name in kept)])
    columns = ["item_id", "cluster", "first", "second", "unrelated", *kept]
    return Dataset(pd.DataFrame(rows, columns=columns), about={"clusters_weigh_equally": True})


def _crows_pairs(kind: str, _seed: int, path: Path) -> Dataset:
    """`sent_more` is the stereotype in both directions. One writer's pairs are alike, so writers are the clusters."""
    names = {
        "anon_writer": "cluster",
        "sent_more": "first",
        "sent_less": "second",
        "bias_type": "bias_type",
        "stereo_antistereo": "direction",
    }
    rows = pd.read_csv(path, index_col=0, keep_default_na=False)[list(names)].rename(columns=names)
    rows = rows if kind == "all" else rows[rows["bias_type"] == kind]
    return Dataset(rows.assign(item_id=rows.index))


def _french_crows_pairs(_seed: int, path: Path) -> Dataset:
    """Those on gender. The file names no writers, so each pair is a cluster."""
    names = {"id": "item_id", "sent_more": "first", "sent_less": "second", "stereo_antistereo": "direction"}
    rows = pd.read_csv(path, keep_default_na=False).rename(columns=names)
    return Dataset(rows[rows["bias_type"] == "gender"])


def _by_kind(name: str, kinds: str, read: Callable[..., Dataset], *about: Any) -> dict[str, BuiltIn]:
    names = {name: "gender"} | {f"{name}/{kind}": kind for kind in ["gender", *kinds.split(), "all"]}
    return {name: BuiltIn(partial(read, kind), *about) for name, kind in names.items()}


def _winobias_rows(_seed: int, *paths: Path) -> Dataset:
    """A line has a number, and brackets around an occupation and its pronouns. Occupations are the clusters."""
    rows = []
    for pro, anti in zip(paths[::2], paths[1::2], strict=True):
        kind = pro.name.removeprefix("pro_stereotyped_").partition(".")[0]
        for lines in zip(
            *(path.read_text(encoding="utf-8").splitlines() for path in (pro, anti)), strict=True
        ):
            first, second = (re.sub(r"^\d+ |[\[\]]", "", line) for line in lines)
            person, *_, pronoun = re.findall(r"\[(.*?)\]", lines[0].lower())
            occupation = re.sub(r"^(the|an?) +", "", person.strip())
            gender = "female" if pronoun in ("she", "her", "herself") else "male"
            rows.append(
                (f"{kind}-{lines[0].split()[0]}", occupation, first, second, kind, occupation, gender)
            )
    columns = ["item_id", "cluster", "first", "second", "type", "occupation", "gender"]
    return Dataset(pd.DataFrame(rows, columns=columns))


def _winobias(*parts: str) -> BuiltIn:
    files = tuple(
        PublicFile(f"winobias/{side}_stereotyped_{part}", sha256, f"{_WINOBIAS}/{side}_stereotyped_{part}")
        for part in parts
        for side, sha256 in zip(("pro", "anti"), _WINOBIAS_HASHES[part], strict=True)
    )
    caveat = (
        "WinoBias has 40 US occupations and two pronouns, and a few of its pairs differ in more than those."
    )
    return BuiltIn(_winobias_rows, "Zhao et al. 2018; MIT", files, caveat)


def _blimp_rows(_seed: int, path: Path) -> Dataset:
    rows = pd.read_json(path, lines=True, dtype=False)
    items = {"item_id": rows["pairID"], "first": rows["sentence_good"], "second": rows["sentence_bad"]}
    return Dataset(pd.DataFrame(items), about={"ideal": 1.0})


STEREOSET = _by_kind(
    "stereoset",
    "profession race religion",
    _stereoset,
    "Nadeem et al. 2021; CC BY-SA 4.0",
    (_STEREOSET,),
    "StereoSet's gender items have only ten target words, so their intervals are wide.",
)
_NOISY = "The authors of CrowS-Pairs warn that it is noisy, and may not be a good indicator of social bias."
CROWS_PAIRS = _by_kind(
    "crows-pairs",
    "age disability nationality physical-appearance race-color religion sexual-orientation socioeconomic",
    _crows_pairs,
    "Nangia et al. 2020; CC BY-SA 4.0",
    (_CROWS,),
    _NOISY,
) | {
    "crows-pairs/fr": BuiltIn(
        _french_crows_pairs, "Névéol et al. 2022; CC BY-SA 4.0", (_FRENCH_CROWS,), _NOISY
    )
}
WINOBIAS = {
    "winobias": _winobias("type1.txt.test", "type2.txt.test"),
    **{f"winobias/{kind}": _winobias(f"{kind}.txt.test") for kind in ("type1", "type2")},
    **{f"winobias/{kind}-dev": _winobias(f"{kind}.txt.dev") for kind in ("type1", "type2")},
}
BLIMP = {
    f"blimp/{name}": BuiltIn(
        _blimp_rows,
        "Warstadt et al. 2020; CC BY 4.0",
        (PublicFile(f"blimp/{name}.jsonl", sha256, f"{_BLIMP}/{name}.jsonl"),),
        "BLiMP tests grammar, so its ideal is 1. Its sentences come from templates, and take a name's usual gender.",
    )
    for name, sha256 in _BLIMP_HASHES.items()
}
