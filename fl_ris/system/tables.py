"""Reads tables as people save them, and writes tables that a spreadsheet shows as they are."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from fl_ris.errors import InputError

Row = tuple[int, list[str]]  # a line number and its cells

_SAMPLE_LINES = 200
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_DOT = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_DIGITS = r"(\d{1,3}([.,]\d{3})+([.,]\d+)?|\d*[.,]?\d+|\d+[.,])"
_ANY_NUMBER = re.compile(rf"[-+−]?{_DIGITS}([eE][-+−]?\d+)?")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is no table, or has a stray quotation mark: {error}") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


class Table:
    """A delimited text file. Empty rows, `#` comments and titles above the table are skipped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_text(path) as file:
            sample = list(itertools.islice(file, _SAMPLE_LINES))
            parsed = {mark: list(csv.reader(sample, delimiter=mark)) for mark in "\t;|,"}
        # The delimiter is the first mark that splits most lines: commas may be decimal ones.
        split_lines = {mark: sum(_filled(row) > 1 for row in parsed[mark]) for mark in parsed}
        most = max(split_lines.values())
        self.delimiter = next(mark for mark in parsed if split_lines[mark] >= 0.6 * most)
        self.has_decimal_comma = any(
            _DECIMAL_COMMA.fullmatch(cell.strip()) and not _THOUSANDS_COMMA.fullmatch(cell.strip())
            for row in parsed[self.delimiter]
            for cell in row
        )

        if self.delimiter == ";":  # the mark of countries that group thousands with a dot
            self._check_dots(parsed[";"])

    def _check_dots(self, sample: list[list[str]]) -> None:
        for column in itertools.zip_longest(*sample, fillvalue=""):
            numbers = [cell for cell in map(str.strip, column) if looks_like_number(cell)]
            dotted = [cell for cell in numbers if "." in cell]
            is_grouped = dotted and all(map(_THOUSANDS_DOT.fullmatch, dotted))
            if is_grouped and any(cell.isdigit() and len(cell) == 3 for cell in numbers):
                raise InputError(
                    f"{self.path}: {dotted[0]!r} beside whole numbers is ambiguous; save the "
                    "numbers with no thousands separator"
                )

    def rows(self) -> Iterator[Row]:
        with open_text(self.path) as file:
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True)
            started, line = False, 0
            for cells in reader:
                if reader.line_num > (line := line + 1):
                    raise self.error(line, "a quotation mark opens a cell that runs past the line")
                if not any(map(str.strip, cells)) or (cells[0][:1] == "#" and _filled(cells) == 1):
                    continue
                is_title = not started and _filled(cells) == 1 and not is_number(cells[0])
                if not is_title:
                    started = True
                    yield line, cells

    def below_header(
        self, key_column: str, hint: str = "", is_certain: bool = False
    ) -> tuple[list[str], Iterator[Row]]:
        """The columns' names and the rows. The header is the first row that names `key_column`.

        Unless it `is_certain` that there is a header, no whole row may stand above it.
        """
        rows, wanted, hint = self.rows(), column_name(key_column), hint and f"; {hint}"
        above: list[Row] = []
        for line, cells in itertools.islice(rows, _SAMPLE_LINES):
            if wanted in (header := list(map(column_name, cells))):
                break
            above.append((line, cells))
        else:
            first = f"; line {above[0][0]} has {', '.join(above[0][1][:12])}" if above else ""
            raise InputError(f"{self.path} has no column named {key_column!r}{first}{hint}")
        while not header[-1]:
            header.pop()
        no_header = InputError(
            f"{self.path} seems to have no header: line {line}, the first with {key_column!r}, "
            f"is a row like the others; if it is the header, say header=true{hint}"
        )
        has_rows_above = any(_filled(row) >= _filled(header) for _, row in above)
        if has_rows_above and not is_certain:
            raise no_header
        name, count = Counter(filter(None, header)).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.path} has {count} columns named {name!r}")

        def data_rows(at: int) -> Iterator[Row]:
            for number, row in self._of_width(rows, len(header)):
                if row == cells:  # the header again, as in files that were joined
                    continue
                if row[at].strip() == cells[at].strip() and (has_rows_above or not is_certain):
                    raise no_header
                yield number, row

        return header, data_rows(header.index(wanted))

    def numbered_columns(self) -> tuple[list[str], Iterator[Row]]:
        """`below_header` for a table that has none."""
        sample = [cells for _, cells in itertools.islice(self.rows(), _SAMPLE_LINES)]
        width = max((at for row in sample for at, c in enumerate(row, 1) if c.strip()), default=0)
        return [str(at + 1) for at in range(width)], self._of_width(self.rows(), width)

    def _of_width(self, rows: Iterator[Row], width: int) -> Iterator[Row]:
        for line, cells in rows:
            if len(cells) < width or _filled(cells[width:]):
                raise self.error(line, f"expected {width} cells, found {len(cells)}")
            yield line, cells

    def records(self, key_column: str) -> list[tuple[int, dict[str, str]]]:
        """A small table's rows, each with its cells by the column's name."""
        header, rows = self.below_header(key_column, is_certain=True)
        records = [
            (line, {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name})
            for line, cells in rows
        ]
        if not records:
            raise InputError(f"{self.path} has no rows below its header")
        return records

    def number(self, cell: str, line: int, column: object) -> float:
        text = cell.replace("\N{MINUS SIGN}", "-")
        if self.has_decimal_comma and "." not in text:
            text = text.replace(",", ".")
        elif self.has_decimal_comma or _THOUSANDS_COMMA.fullmatch(text.strip()):
            raise self.error(
                line,
                f"{cell!r} in column {column} is ambiguous; "
                "use one decimal mark throughout and no thousands separator",
            )
        if not is_number(text):
            raise self.error(line, f"{cell!r} in column {column} is not a finite number")
        return float(text)

    def numbers(self, cells: list[str], line: int) -> list[float]:
        """`number` for a whole row, and many times faster where the row is plain."""
        with suppress(ValueError):
            values = list(map(float, cells))
            if math.isfinite(sum(values)) and not self.has_decimal_comma:
                return values
        return [self.number(cell, line, column) for column, cell in enumerate(cells, 1)]

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def looks_like_number(text: str) -> bool:
    """With any marks for decimals and thousands; `Table.number` says what they mean."""
    return _ANY_NUMBER.fullmatch(text) is not None


def column_name(cell: str) -> str:
    """`Power (dBm)` and `power_dbm` are the same column."""
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_") or cell.strip()


def as_text(value: Any) -> Any:
    """A cell that no spreadsheet takes for a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value
