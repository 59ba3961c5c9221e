"""Writes to the terminal so that a user's text stays text."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from oprig.spelling import printable

Cell = str | tuple[str, str]
"""A cell is text, or text and its style."""


class Terminal:
    def __init__(self, file: TextIO | None = None) -> None:
        self.console = Console(file=file or sys.stdout, soft_wrap=True)

    def line(self, *cells: Cell) -> None:
        encoding = self.console.encoding
        text = Text()
        for words, style in map(_split, cells):
            text.append(words.encode(encoding, "backslashreplace").decode(encoding), style)
        text.rstrip()
        self.console.print(text)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """No row is wrapped or cut, so that a CI log can be searched line by line."""
        lines = [[(title, "bold") for title in header], *([*map(_split, row)] for row in rows)]
        widths = [max(cell_len(line[i][0]) for line in lines) for i in range(len(header))]
        for line in lines:
            padded = zip(line, widths, strict=True)
            self.line(*((text + " " * (w + 2 - cell_len(text)), s) for (text, s), w in padded))


def _split(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return printable(text), style
