"""What a user's labels ask for: classes, or a number to predict."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fl_ris.system.tables import is_number, looks_like_number
from fl_ris.tasks.columns import Column
from fl_ris.tasks.features import listed

_FEW_VALUES = 20  # up to so many numbers are classes
_LEAST_IN_A_NUMBERED_CLASS = 5


@dataclass(frozen=True)
class Labels:
    classes: Any  # for each row, a value that sorts as its class does
    numbers: Any = None  # for each row, where all the labels are numbers
    notes: tuple[str, ...] = ()
    spellings: Any = None  # for each row, its label as the file has it

    def summary(self) -> str:
        """The classes, so that a stray one shows."""
        _, first, counts = np.unique(self.classes, return_index=True, return_counts=True)
        names = (self.classes if self.spellings is None else self.spellings)[first]
        each = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
        return f"the {len(each):,} classes and their rows: {listed(each)}"

    def are_classes(self, predict: str | None) -> bool:
        """Raises ValueError where that is ambiguous, or neither way can work."""
        rows, counts = len(self.classes), np.unique(self.classes, return_counts=True)[1]
        found = f"the labels take {len(counts):,} values in {rows:,} rows"
        if len(counts) < 2:
            raise ValueError(f"{found}, so there is nothing to learn")
        if self.numbers is not None and predict != "classes":
            values = np.unique(self.numbers).astype(np.float64)
            is_whole = np.array_equal(values, np.rint(values))
            if predict == "number" or (len(values) > _FEW_VALUES and not is_whole):
                return False
            is_numbered = is_whole and values[0] in (0, 1) and (np.diff(values) == 1).all()
            is_numbered &= counts.min() >= _LEAST_IN_A_NUMBERED_CLASS
            if len(values) > min(_FEW_VALUES, rows / 2) and not is_numbered:
                raise ValueError(
                    f"{found}, which may be a quantity or classes; say predict=number or "
                    "predict=classes"
                )
        if predict == "number":
            raise ValueError("predict=number needs labels that are numbers")
        if len(counts) > rows / 2:
            raise ValueError(f"{found}, too many for classes; is it the right column?")
        for end, row in ((0, "first"), (-1, "last")) if predict is None else ():
            is_alone = np.count_nonzero(self.classes == self.classes[end]) == 1
            if is_alone and np.sort(counts)[1] >= _FEW_VALUES:
                raise ValueError(
                    f"the {row} row is the only one of its class, as a header or a total would be; "
                    "remove it, or say predict=classes"
                )
        return True


def labels_of_array(y: Any) -> Labels:
    rows = y.reshape(len(y), -1)
    if rows.shape[1] == 1:
        return Labels(rows[:, 0], rows[:, 0] if y.dtype.kind in "iuf" else None)
    if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise ValueError(
            f"y has the shape {y.shape} and is not one-hot; give one label for each example, or "
            "write a task with a loss of its own"
        )
    return Labels(rows.argmax(axis=1), notes=("the labels are one-hot, and read as classes",))


def labels_of_column(
    column: Column, gaps: Collection[str], stated_gaps: Collection[str], case: str | None
) -> tuple[Labels, Any]:
    """The labels of the rows that have one, and which rows those are."""
    assert column.texts is not None
    texts = column.texts
    is_numeral = np.array(list(map(looks_like_number, texts)))
    is_gap = column.gaps_among_texts(gaps)
    is_word = ~is_numeral & ~is_gap
    for index in np.flatnonzero(is_gap).tolist() if is_word.any() else ():
        if texts[index] and texts[index].casefold() not in stated_gaps:
            raise column.error(
                index, f"may be a class or a gap; rename the class, or say missing={texts[index]}"
            )
    if is_word.any() and np.count_nonzero(is_numeral) > _FEW_VALUES:
        raise column.error(int(is_word.argmax()), "is no number; if it is a gap, say missing=TEXT")

    has_label = ~is_gap[column.values]
    notes = [] if case else _notes_on_case(column, np.flatnonzero(is_word))
    if unlabelled := np.count_nonzero(~has_label):
        notes.append(f"{unlabelled:,} rows have no label, and are left out")
    numbers = None if is_word.any() else column.as_numbers(is_gap)[has_label]
    names = np.array([_class_name(text, keeps_case=case == "keep") for text in texts])
    classes = np.unique(names, return_inverse=True)[1][column.values[has_label]]
    spellings = np.array(texts, object)[column.values[has_label]]
    return Labels(classes, numbers, tuple(notes), spellings), has_label


def _class_name(text: str, keeps_case: bool) -> str:
    """`1` and `1.0` are one class. Numbers that are not negative sort by value."""
    number = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if is_number(number):
        return f"{float(number):030.6f} {float(number)!r}"
    return text if keeps_case else text.casefold()


def _notes_on_case(column: Column, words: Any) -> list[str]:
    """`Cat` and `CAT` are one word. Symbols such as `A` and `a`, or `mW` and `MW`, need not be."""
    assert column.texts is not None
    first_spellings: dict[str, str] = {}
    notes = []
    for index in words:
        text = column.texts[index]
        if (other := first_spellings.setdefault(text.casefold(), text)) == text:
            continue
        usual = (text.lower(), text.upper(), text.title(), text.capitalize())
        if text not in usual or other not in usual or (len(text) < 3 and text.lower() != "no"):
            raise column.error(
                index,
                f"differs from {other!r} only in case; say case=keep if they are two classes, or "
                "case=merge if they are one",
            )
        notes.append(f"the labels {other} and {text} are one class (case=keep parts them)")
    return notes
