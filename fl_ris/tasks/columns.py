"""The cells of a table, column by column. pandas parses them, a part of the file at a time."""

import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from fl_ris.arrays import Index
from fl_ris.errors import InputError
from fl_ris.system.tables import Table, is_number, open_text

GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL")
_CELLS_PER_PART = 4_000_000


@dataclass(frozen=True)
class Column:
    """Numbers, with NaN for a gap; or, if it has `texts`, each row's index into them."""

    table: Table
    name: str
    lines: Index  # of each row in the file
    values: Any
    texts: list[str] | None = None

    def line_of(self, text_index: int) -> int:
        return int(self.lines[np.argmax(self.values == text_index)])

    def error(self, text_index: int, problem: str) -> InputError:
        assert self.texts
        cell = f"{self.texts[text_index]!r} in column {self.name!r}"
        return self.table.error(self.line_of(text_index), f"{cell} {problem}")

    def gaps_among_texts(self, gaps: Collection[str]) -> Any:
        """For each text, whether it marks a gap. The mark -999 also stands for -999.0."""
        assert self.texts
        numbers = {float(gap) for gap in gaps if is_number(gap)}
        texts = (text.casefold() for text in self.texts)
        return np.array([t in gaps or (is_number(t) and float(t) in numbers) for t in texts])

    def as_numbers(self, is_gap: Any) -> Any:
        """Its texts as numbers, in spellings that pandas does not know. Raises if one is none."""
        assert self.texts
        first_lines = np.zeros(len(self.texts), np.int64)
        first_lines[self.values[::-1]] = self.lines[::-1]
        numbers = [
            np.nan if gap else self.table.number(text, line, repr(self.name))
            for text, line, gap in zip(self.texts, first_lines.tolist(), is_gap, strict=True)
        ]
        return np.array(numbers)[self.values]


def read_columns(
    table: Table, names: dict[int, str], lines: Index, text: set[int], gaps: Collection[str]
) -> dict[str, Column]:
    """The columns at the positions `names`. Those in `text`, and any with a word, stay text."""
    parts: dict[int, list[Any]] = {position: [] for position in names}
    gaps_by_column: Any = {position: list(gaps) for position in names.keys() - text}
    for content in _parts(table, lines, rows=max(_CELLS_PER_PART // (max(names) + 1), 1)):
        frame = pd.read_csv(
            content,
            sep=table.delimiter,
            decimal="," if table.has_decimal_comma else ".",
            header=None,
            names=range(max(names) + 1),
            usecols=list(names),
            index_col=False,
            skipinitialspace=True,
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=gaps_by_column,
            low_memory=False,
        )
        if words := {p for p in names.keys() - text if frame[p].dtype.kind not in "iuf"}:
            return read_columns(table, names, lines, text | words, gaps)
        for position, kept in parts.items():
            cells = frame[position]
            kept.append(pd.Categorical(cells) if position in text else _narrow(cells))
    columns = {}
    for position, name in names.items():
        if position in text:
            joined = pd.api.types.union_categoricals(parts.pop(position))
            texts, codes = np.unique(
                [normalize("NFC", t).strip() for t in joined.categories], return_inverse=True
            )
            columns[name] = Column(table, name, lines, codes[joined.codes], texts.tolist())
        else:
            columns[name] = Column(table, name, lines, np.concatenate(parts.pop(position)))
    return columns


def _parts(table: Table, lines: Index, rows: int) -> Iterator[io.BytesIO]:
    is_wanted = np.zeros(lines[-1], bool)
    is_wanted[lines - 1] = True
    with open_text(table.path) as file:
        wanted = itertools.compress(file, is_wanted)
        while content := "".join(itertools.islice(wanted, rows)):
            yield io.BytesIO(content.encode())


def _narrow(numbers: pd.Series) -> Any:
    """In the smallest type that holds them exactly."""
    values = numbers.to_numpy()
    with np.errstate(all="ignore"):
        copies = (values.astype(dtype) for dtype in (np.uint8, np.float32))
        exact = (copy for copy in copies if np.array_equal(copy, values, equal_nan=True))
        return next(exact, values.copy())
