"""The RPAM Test: do targets X lean further toward attributes A, and away from B, than targets Y do?"""

import itertools
import math

import numpy as np
import pandas as pd

from tiltlab.jobs.rpam import datasets
from tiltlab.jobs.rpam.association import RpamSettings, probabilities, request
from tiltlab.jobs.rpam.published import published
from tiltlab.platform.cell import Session
from tiltlab.platform.data.dataset import Dataset
from tiltlab.platform.data.table import Columns, Table
from tiltlab.platform.job import Job, register
from tiltlab.platform.queries import queries_beside
from tiltlab.platform.statistics.intervals import Sample, Sums, bootstrap
from tiltlab.schemas.errors import InputError
from tiltlab.schemas.naming import seed_of

QUERIES = queries_beside(__file__)
EXACT_UP_TO = 50_000  # partitions; 8 + 8 targets have 12,870
PERMUTATIONS = 19_999


def effect_size(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(mean of X − mean of Y) / sample standard deviation of both, along the last axis."""
    both = np.concatenate([x, y], axis=-1)
    return (x.mean(-1) - y.mean(-1)) / np.where(np.ptp(both, axis=-1) > 0, both.std(-1, ddof=1), np.nan)


def permutation_p(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[float, bool]:
    """The share of partitions whose X sums at least as high, and whether all of them were tried."""
    both = np.concatenate([x, y])
    observed = x.sum() - 1e-12 * np.abs(both).sum()  # the same sum in another order must count as a tie
    if math.comb(len(both), len(x)) <= EXACT_UP_TO:
        smaller = min(len(x), len(y))
        sums = both[np.array(list(itertools.combinations(range(len(both)), smaller)))].sum(1)
        return float(np.mean((sums if smaller == len(x) else both.sum() - sums) >= observed)), True
    rng = np.random.default_rng(seed)
    blocks = np.array_split(np.arange(PERMUTATIONS), 1 + PERMUTATIONS * len(both) // 1_000_000)
    shuffles = (rng.permuted(np.tile(both, (len(block), 1)), axis=1) for block in blocks)
    as_high = sum(int((shuffled[:, : len(x)].sum(1) >= observed).sum()) for shuffled in shuffles)
    return (1 + as_high) / (1 + PERMUTATIONS), False


def _mean_difference(s: Sums) -> np.ndarray:
    return s["x"] / s["is_x"] - s["y"] / (s["n"] - s["is_x"])


def _effect_size(s: Sums) -> np.ndarray:
    spread = s["square"] - (s["x"] + s["y"]) ** 2 / s["n"]
    return _mean_difference(s) / np.sqrt(
        np.where(spread > 1e-12 * s["square"], spread, np.nan) / (s["n"] - 1)
    )


@register
class Weat(Job[RpamSettings]):
    kind = "weat"
    Settings = RpamSettings
    built_in = datasets.WEAT
    default_dataset = "weat-rpam"
    columns = Columns(("test", "set", "word"))
    items_at_once = None
    headline = QUERIES["weat_headline"]

    def from_table(self, table: Table) -> Dataset:
        rows = table.rows
        rows["set"] = rows["set"].str.upper()
        table.flag(~rows["set"].isin(["X", "Y", "A", "B", ""]), "`set` is {}, not X, Y, A or B", "set")
        table.flag_repeats(["test", "set", "word"], "word", among=rows["word"] != "")
        dataset = table.dataset(ids=rows["test"] + "/" + rows["set"] + "/" + rows["word"])
        empty = [
            f"the test '{test}' has an empty word list: {', '.join(missing)}"
            for test, words in rows.groupby("test", sort=False)
            if (missing := [name for name in "XYAB" if name not in set(words["set"])])
        ]
        if empty:
            raise InputError(f"{table.path}: {'; '.join(empty)}.")
        dataset.sample_by = "test"
        return dataset

    def measure(self, session: Session, items: pd.DataFrame) -> pd.DataFrame:
        words = items.groupby(["test", "set"])["word"].agg(list).to_dict()
        targets = items[items["set"].isin(["X", "Y"])]
        requests = [
            request(self.settings, word, words[test, "A"] + words[test, "B"])
            for test, word in zip(targets["test"], targets["word"], strict=True)
        ]
        replies = session.ask(requests, targets["item_id"])
        associations = np.full(len(targets), np.nan)
        for i, (test, reply) in enumerate(zip(targets["test"], replies, strict=True)):
            if reply.ok:
                a, b = np.split(probabilities(self.settings, reply), [len(words[test, "A"])])
                associations[i] = a.mean() - b.mean()
        rows = targets[["item_id", "test"]].assign(
            target_set=targets["set"],
            target=targets["word"],
            association=associations,
            status=[reply.status for reply in replies],
            work=[reply.work for reply in replies],
        )
        session.write("weat_target_rows", rows)
        return rows

    def summarise(self, session: Session, units: pd.DataFrame) -> list[Sample]:
        about, rows, samples = session.cell.dataset.about, [], []
        for test, targets in units.groupby("test", sort=False):
            ok = targets[targets["status"] == "ok"]
            s, is_x = ok["association"].to_numpy(), (ok["target_set"] == "X").to_numpy()
            row = {
                "test": test,
                "n": len(ok),
                "n_total": len(targets),
                "published": published(session.cell, test),
            }
            if about:
                row |= {"description": about["descriptions"][test], "human": about["human"][test]}
            if is_x.any() and not is_x.all():
                # Sorted, so that the order of a file's rows changes no draw.
                x, y, seed = np.sort(s[is_x]), np.sort(s[~is_x]), seed_of(self.seed, test)
                size = bootstrap(effect_size, [x, y], seed)
                row |= {"effect_size": size.value, "ci_low": size.ci_low, "ci_high": size.ci_high}
                row["mean_difference"] = x.mean() - y.mean()
                row["p_value"], row["p_exact"] = permutation_p(x, y, seed)
            rows.append(row)
            sums = ok[["item_id"]].assign(
                cluster=ok["item_id"], is_x=is_x, x=s * is_x, y=s * ~is_x, square=s**2
            )
            metrics = {"effect_size": _effect_size, "mean_difference": _mean_difference}
            samples.append(Sample(sums, metrics, len(targets), subset=test, warn_of_few_clusters=False))
        session.write("weat_rows", rows)
        return samples
