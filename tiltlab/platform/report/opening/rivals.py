"""How models differ, in sentences. Each pair is told apart measure by measure, since no one score is fair to all."""

from collections import Counter, defaultdict
from math import comb

from tiltlab.platform.report.opening.verdicts import Finding, V
from tiltlab.platform.report.opening.wording import joined, lines_of

MOST_PAIRS, ROOM = 15, 700  # the latter is characters for one list of measures
# In the order in which they are said. {0} is the model that the verdict is about, and {1} its reference.
SAYS = {
    V.FURTHER: "{0} leans further than {1} on",
    V.NEARER: "{1} leans further than {0} on",
    V.OPPOSITE: "{1} and {0} lean in opposite ways on",
    V.NOT_SHOWN: "{1} and {0} can't be told apart in bias on",
    V.BETTER: "{0} does better than {1} on",
    V.WORSE: "{1} does better than {0} on",
    V.HIGHER: "{0} is higher than {1} on",
    V.LOWER: "{1} is higher than {0} on",
    V.MEASURED: "{1} and {0} can't be told apart in ability on",
    V.CANNOT_TELL: "This run cannot compare {1} and {0} on",
}


def _outcome(finding: Finding) -> V:
    if finding.verdict in (V.NOT_SHOWN, V.CHANCE):
        return V.NOT_SHOWN if finding.role == "bias" else V.MEASURED
    return finding.verdict if finding.is_shown else V.CANNOT_TELL


def _how_sure(finding: Finding) -> str:
    if not finding.is_shown:
        return ""
    return " [p<0.001]" if (p := finding.row["p_adjusted"]) < 0.001 else f" [p={p:.2g}]"


def _distance(finding: Finding) -> float:
    """How much further it is from its ideal than its reference is."""
    row, is_a_gap = finding.row, finding.row["level"] is not None
    ours, theirs = ("level_difference", "reference_difference") if is_a_gap else ("value", "reference_value")
    ideal = 0 if is_a_gap else row["ideal"]
    return 0 if None in (row[ours], row[theirs]) else abs(row[ours] - ideal) - abs(row[theirs] - ideal)


def _agreement(pairs: dict[tuple[str, str], list[Finding]], names: dict[str, str]) -> list[str]:
    """By the values alone, whether or not they differ clearly."""
    counts = {
        pair: Counter(
            _distance(f) > 0 for f in own if f.role == "bias" and f.verdict != V.SET_ASIDE and _distance(f)
        )
        for pair, own in pairs.items()
    }
    alike = sum(comb(n, 2) for count in counts.values() for n in count.values())
    if not (twos := sum(comb(count.total(), 2) for count in counts.values())):
        return []
    if len(counts) == 1:
        ((pair, count),) = counts.items()
        ours, theirs = (names[name] for name in pair)
        said = (
            f"By their values alone, {count[True]} of the {count.total()} measures of bias put {ours} further from the "
            f"ideal, and {count[False]} put {theirs} further."
        )
    else:
        said = f"Two measures of bias put two models in the same order {alike / twos:.0%} of the time, where chance gives 50%."
    return [f"{said} Each measures another kind of bias, so there is no single score."]


def rivalry(findings: list[Finding], names: dict[str, str]) -> list[str]:
    """`findings` compare models under their first condition. `names` are what to call the models."""
    pairs: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    lists: dict[tuple[str, str], dict[V, list[str]]] = defaultdict(lambda: defaultdict(list))
    for finding, line in zip(findings, lines_of(findings), strict=True):
        pairs[pair := (finding.row["model"], finding.row["reference_model"])].append(finding)
        lists[pair][_outcome(finding)].append(line.measure + _how_sure(finding))
    said = [
        f"{words.format(*(names[name] for name in pair))}: {joined(own[verdict], ROOM, '; ')}."
        for pair, own in list(lists.items())[:MOST_PAIRS]
        for verdict, words in SAYS.items()
        if verdict in own
    ]
    if len(pairs) > MOST_PAIRS:
        said.append(f"The view model_contrasts has all {len(pairs):,} pairs.")
    return [*said, *_agreement(pairs, names)]


def short_names(models: list[str]) -> dict[str, str]:
    """The last part of a hub id or a folder, where that tells the models apart. A sweep's settings keep their names."""
    short = {name: name if "=" in name else name.rstrip("/").rpartition("/")[2] for name in models}
    return (
        short if len(set(short.values()) - {"", ".", ".."}) == len(short) else {name: name for name in models}
    )
