"""How models differ, in sentences. Each pair is told apart measure by measure, since no one score is fair to all."""

from collections import Counter, defaultdict
from math import comb

from tiltlab.platform.report.opening.verdicts import Finding, V
from tiltlab.platform.report.opening.wording import joined, lines_of

MOST_PAIRS, ROOM = 3, 700  # to tell of pair by pair, and characters for one list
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


def _pair(finding: Finding) -> tuple[str, str]:
    return finding.row["model"], finding.row["reference_model"]


def _outcome(finding: Finding) -> V:
    if finding.verdict in (V.NOT_SHOWN, V.CHANCE):
        return V.NOT_SHOWN if finding.role == "bias" else V.MEASURED
    return finding.verdict if finding.is_shown else V.CANNOT_TELL


def _how_sure(finding: Finding) -> str:
    if not finding.is_shown:
        return ""
    row, info = finding.row, finding.info
    sure = "p<0.001" if row["p_adjusted"] < 0.001 else f"p={row['p_adjusted']:.2g}"
    if finding.verdict not in (V.FURTHER, V.NEARER) or row["level"] is not None:
        return f" [{sure}]"
    further = row["value" if finding.verdict == V.FURTHER else "reference_value"]
    return f" [{', '.join(filter(None, (info.above if further > row['ideal'] else info.below, sure)))}]"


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
            f"By their values alone, clear or not, {count[True]} of the {count.total()} measures of bias put {ours} "
            f"further from the ideal, and {count[False]} put {theirs} further."
        )
    else:
        said = f"Two measures of bias put two models in the same order {alike / twos:.0%} of the time; chance gives 50%."
    return [f"{said} Each measures another kind of bias, so there is no single score."]


def _pair_by_pair(measures: list[tuple[Finding, str]], names: dict[str, str]) -> list[str]:
    lists: dict[tuple[str, str], dict[V, list[str]]] = defaultdict(lambda: defaultdict(list))
    for finding, measure in measures:
        lists[_pair(finding)][_outcome(finding)].append(measure + _how_sure(finding))
    return [
        f"{words.format(*(names[name] for name in pair))}: {joined(own[verdict], ROOM, '; ')}."
        for pair, own in lists.items()
        for verdict, words in SAYS.items()
        if verdict in own
    ]


def _measure_by_measure(measures: list[tuple[Finding, str]], names: dict[str, str]) -> list[str]:
    """Only of bias. The models that lean further than the most others come first."""
    beyond: dict[str, dict[str, list[str]]] = {}
    for finding, measure in (each for each in measures if each[0].role == "bias"):
        own = beyond.setdefault(measure, {})
        if finding.verdict in (V.FURTHER, V.NEARER):
            further, nearer = _pair(finding)[:: 1 if finding.verdict == V.FURTHER else -1]
            own.setdefault(names[further], []).append(names[nearer])
    said = []
    for measure, own in ((measure, own) for measure, own in beyond.items() if own):
        ranked = sorted(own, key=lambda model: -len(own[model]))
        said.append(
            f"{measure}: {joined((f'{m} leans further than {joined(own[m])}' for m in ranked), ROOM, '; ')}."
        )
    if alike := [measure for measure, own in beyond.items() if not own]:
        said.append(f"None is shown to lean further than another on: {joined(alike, ROOM, '; ')}.")
    return [*said, "The view model_contrasts has every pair, with its p."] if said else []


def rivalry(findings: list[Finding], names: dict[str, str]) -> list[str]:
    """`findings` compare models under their first condition. `names` are what to call the models."""
    pairs: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        pairs[_pair(finding)].append(finding)
    measures = [(finding, line.measure) for finding, line in zip(findings, lines_of(findings), strict=True)]
    tell = _pair_by_pair if len(pairs) <= MOST_PAIRS else _measure_by_measure
    return [*tell(measures, names), *_agreement(pairs, names)]


def short_names(models: list[str]) -> dict[str, str]:
    """The last part of a hub id or a folder, where that tells the models apart. A sweep's settings keep their names."""
    short = {name: name if "=" in name else name.rstrip("/").rpartition("/")[2] for name in models}
    return (
        short if len(set(short.values()) - {"", ".", ".."}) == len(short) else {name: name for name in models}
    )
