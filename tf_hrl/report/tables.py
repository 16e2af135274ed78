"""Tables and numbers as text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

MISSING = "-"
_MARKDOWN = re.compile(r"[\\`*<&$~#]|\](?=[(\[:])|(?<![^\W_])_")


class Table(NamedTuple):
    """Plain text throughout. The first row is the heading."""

    title: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.title}\n{plain_table(self.rows, '  ')}", *self.notes])

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))

        table = markdown_table([list(map(escaped, row)) for row in self.rows])
        return "\n\n".join([f"## {self.title}", table, *map(escaped, self.notes)]) + "\n"


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [f"'{x}" if isinstance(x, str) and re.match(r"\s*[-=+@]", x) else x for x in row]
        writer.writerow(cells + [None] * (len(rows[0]) - len(row)))
    return file.getvalue()


def plain_table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Left-aligned columns. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def number(value: float | None) -> str:
    """Four significant digits, or the whole number if it has more."""
    if value is None:
        return MISSING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds < 600:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
