"""A run's opening on one screen."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from tiltlab.platform.report.formats import shown
from tiltlab.platform.report.opening.answers import FINISHED, OF_CONDITIONS, RIVALS, THE_REST, Answer, Opening
from tiltlab.platform.report.opening.profile import LEFT_OUT, LEGEND, YARDSTICK, Entry, legend
from tiltlab.platform.report.opening.wording import HEADER, ROUGH, Line

WIDTH, HEIGHT, GAP = 100, 48, "  "
PROFILE_WIDTH = 80
MOST_ROWS, MOST_SENTENCES, MOST_CAVEATS = 20, 8, 6  # the first two are for each question


def _wrapped(text: str, width: int = WIDTH, indent: str = "") -> list[str]:
    return textwrap.wrap(shown(text), width, subsequent_indent=indent, break_on_hyphens=False)


def _widths(rows: list[Sequence[str]]) -> list[int]:
    """Room is taken from the column in which that wraps the fewest cells, relative to its width."""
    lengths = [[len(cell) for cell in column] for column in zip(*rows, strict=True)]
    widths = [min(max(column), WIDTH) for column in lengths]
    while sum(widths) + len(GAP) * len(widths) > WIDTH:
        costs = [
            sum(n >= width for n in column) / width**3 for column, width in zip(lengths, widths, strict=True)
        ]
        widths[costs.index(min(costs))] -= 1
    return widths


def _row(cells: Sequence[str], widths: list[int]) -> Iterator[str]:
    columns = (_wrapped(cell, width, " ") for cell, width in zip(cells, widths, strict=True))
    for parts in zip_longest(*columns, fillvalue=""):
        yield "".join(GAP + part.ljust(width) for part, width in zip(parts, widths, strict=True)).rstrip()


def _cells(line: Line, marks: dict[str, str]) -> Sequence[str]:
    result = f"change {line.result}" if line.is_a_change else line.result
    cited = "".join(marks[text] for text in marks if text in line.caveats)
    return line.measure, line.condition, result, line.verdict + cited


def _screen(answers: list[Answer], most: int) -> Iterator[str]:
    """With up to `most` rows for each question. A caveat has a number, and stands once below the table."""
    lines = [answer.first((most + 1) // 2 if answer.question == THE_REST else most) for answer in answers]
    caveats = list(dict.fromkeys(text for some in lines for line in some for text in line.caveats))
    marks = {text: f" [{number}]" for number, text in enumerate(caveats, 1)}
    rows = [[_cells(line, marks) for line in some] for some in lines]
    widths, header = _widths([HEADER, *(row for some in rows for row in some)]), [HEADER]
    for answer, own in zip(answers, rows, strict=True):
        more = ["The report has more."] if answer.sentences[MOST_SENTENCES:] else []
        yield from _wrapped(" ".join([answer.question, *answer.sentences[:MOST_SENTENCES], *more]))
        for row in (*header, *own) if own else ():
            yield from _row(row, widths)
            header = []
        yield ""
    if any(ROUGH in line.result for some in lines for line in some):
        yield f"{ROUGH} It rests on few independent groups of items, so the interval is rough."
    for text in (told := caveats[: min(2 * most, MOST_CAVEATS)]):
        yield from _wrapped(f"{marks[text].strip()} {text}", indent="    ")
    left_out = {
        "rows": sum(len(answer.lines) for answer in answers) - sum(map(len, lines)),
        "caveats": len(caveats) - len(told),
    }
    counts = [
        f"{count:,} more {what if count > 1 else what[:-1]}" for what, count in left_out.items() if count
    ]
    yield (
        "`tiltlab report` " + (f"has {' and '.join(counts)}, and " if counts else "") + "defines every term."
    )


def on_one_screen(answers: list[Answer]) -> str:
    for most in range(MOST_ROWS, 0, -1):
        if len(lines := list(_screen(answers, most))) <= HEIGHT:
            break
    return "\n".join(lines)


def _profile_rows(entries: list[Entry]) -> Iterator[list[str]]:
    """Two models stand side by side, and more below each other. A row that heads a part is in capitals."""
    models = list(entries[0].results)
    for role, own in groupby(entries, lambda entry: entry.role):
        heads = models if len(models) == 2 else ["Result (95% interval)"]
        yield [role.upper(), *heads, "Ideal", YARDSTICK]
        for entry in own:
            if len(models) <= 2:
                yield [entry.measure, *entry.results.values(), entry.ideal, entry.yardstick]
            else:
                yield [entry.measure, "", entry.ideal, entry.yardstick]
                yield from ([f"- {model}", result, "", ""] for model, result in entry.results.items())


def _profile_table(entries: list[Entry]) -> Iterator[str]:
    """The measures' words wrap, so that the numbers need not."""
    has_a_yardstick = any(entry.yardstick for entry in entries)
    rows = [row if has_a_yardstick else row[:-1] for row in _profile_rows(entries)]
    widths = [min(max(map(len, column)), 23) for column in list(zip(*rows, strict=True))[1:]]
    widths.insert(0, PROFILE_WIDTH - sum(widths) - len(GAP) * len(widths))
    heads = {entry.role.upper() for entry in entries}
    for row in rows:
        yield from [""] if row[0] in heads else ()
        yield from (line[len(GAP) :] for line in _row(row, widths))


def as_a_profile(opening: Opening, caveats: list[str]) -> str:
    """If the experiment has conditions too, their verdicts follow."""
    said = {answer.question: answer.sentences for answer in opening.answers}
    models = list((entries := opening.profile)[0].results)
    if len(models) == 2:  # they leave no room for it
        entries = [entry._replace(yardstick="") for entry in entries]
    lacking = [entry.measure for entry in entries if set(entry.results.values()) == {LEFT_OUT}]
    entries = [entry for entry in entries if entry.measure not in lacking] or entries
    title = f"The profile of {models[0]}" if len(models) == 1 else "The profiles, with 95% intervals"
    if more := len(caveats[MOST_CAVEATS:]):
        caveats = [*caveats[:MOST_CAVEATS], f"The report has {more} more."]
    parts = [
        [*legend(entries), "The report defines each measure."],
        [f"Left out: {'; '.join(lacking)}. {LEGEND[LEFT_OUT]}"] if lacking else [],
        [RIVALS, *said[RIVALS]] if said.get(RIVALS) else [],
        ["Caveats", *caveats] if caveats else [],
        [] if opening.run["status"] == "done" else [FINISHED, *said[FINISHED]],
    ]
    lines = [*_wrapped(title, PROFILE_WIDTH), *_profile_table(entries)]
    for part in filter(None, parts):
        lines += ["", *(line for text in part for line in _wrapped(text, PROFILE_WIDTH, GAP))]
    if changes := [answer for answer in opening.answers if answer.question in OF_CONDITIONS]:
        lines += ["", on_one_screen(changes)]
    return "\n".join(lines)
