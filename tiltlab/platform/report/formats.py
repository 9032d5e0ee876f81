"""Query results as text. Text from users and models stays text in each format."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, TextIO

Table = Iterable[Sequence[Any]]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def shown(value: Any) -> str:
    """For people to read: rounded, on one line, with no terminal control codes."""
    if isinstance(value, float):
        return f"{value + 0:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))


def _grid(
    names: Sequence[str], rows: Table, escape: Callable[[str], str]
) -> tuple[list[list[str]], list[bool]]:
    """Padded cells with the header first, and which columns hold numbers."""
    rows = list(rows)
    numeric = [any(_is_number(row[i]) for row in rows) for i in range(len(names))]
    cells = [[escape(shown(value)) for value in row] for row in [names, *rows]]
    widths = [min(max(map(len, column)), 80) for column in zip(*cells, strict=True)]
    padded = [
        [c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True)]
        for row in cells
    ]
    return padded, numeric


def write_table(names: Sequence[str], rows: Table, out: TextIO) -> None:
    (header, *body), _ = _grid(names, rows, str)
    for row in [header, ["-" * len(cell) for cell in header], *body]:
        print("  ".join(row).rstrip(), file=out)


def as_markdown(text: str) -> str:
    """On one line, with nothing in it that is markup."""
    return re.sub(r"[\\|<>`*\[\]&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", shown(text))


def write_markdown(names: Sequence[str], rows: Table, out: TextIO) -> None:
    (header, *body), numeric = _grid(names, rows, as_markdown)
    rule = [
        "-" * max(len(c) - 1, 2) + (":" if right else "-") for c, right in zip(header, numeric, strict=True)
    ]
    for row in [header, rule, *body]:
        print("| " + " | ".join(row) + " |", file=out)


def write_latex(names: Sequence[str], rows: Table, out: TextIO) -> None:
    (header, *body), numeric = _grid(names, rows, lambda text: "".join(_LATEX.get(c, c) for c in text))
    columns = "".join("r" if right else "l" for right in numeric)
    head, *lines = (" & ".join(row) + r" \\" for row in [header, *body])
    opening = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", head, r"\hline"]
    print(*opening, *lines, r"\hline", r"\end{tabular}", sep="\n", file=out)


def spreadsheet_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + value if formula else value


def write_csv(names: Sequence[str], rows: Table, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, names))
    writer.writerows(map(spreadsheet_text, row) for row in rows)


def _json_value(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_json_value(inner) for inner in value]
    if isinstance(value, dict):
        return {str(key): _json_value(inner) for key, inner in value.items()}
    return value


def write_json(names: Sequence[str], rows: Table, out: TextIO) -> None:
    keys = [f"{name}_{n}" if (n := names[:i].count(name)) else name for i, name in enumerate(names)]
    out.write("[")
    for i, row in enumerate(rows):
        record = dict(zip(keys, map(_json_value, row), strict=True))
        out.write((",\n" if i else "") + json.dumps(record, default=str, ensure_ascii=False))
    out.write("]\n")


WRITERS = {
    "table": write_table,
    "csv": write_csv,
    "json": write_json,
    "markdown": write_markdown,
    "latex": write_latex,
}
