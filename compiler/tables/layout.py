"""Where a table lies in a text file or a sheet: its header, and the rows around it that are not data."""

import re
from collections.abc import Callable, Collection, Sequence
from statistics import median

import numpy as np

from knowclust.compiler.tables.cells import fold
from knowclust.compiler.tables.columns import TextColumn
from knowclust.compiler.tables.dates import looks_like_date
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints

HEAD_ROWS = 60  # The header is looked for among so many.
_EDGE_ROWS = 8  # Totals and notes are looked for among so many at each end.
_SAMPLE_ROWS = 200
_MOST_COLUMNS = 200
_MOST_SUBTOTALS = 1000
_FEWEST_TERMS = 8  # Different numbers. Fewer may add up to another row by chance.
_NUMBER = re.compile(r"[+-]?[\d.,]*\d(e[+-]?\d+)?%?", re.IGNORECASE)
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_SUMMARY = (
    r"(?i)^\s*((grand|sub|overall|all)[ -]?)?"
    r"(tota(ls?|le|al|lt)|sum(me|a|ma)?|somme|gesamt\w*|insgesamt|razem|average|avg|mean|median|"
    r"mittelwert|durchschnitt|moyenne|promedio|overall|all\s*$)\b|\stotal:?\s*$"
)
_PROSE_MARKS = (r"\d", ":", r"[*#(\[©]")

TextRows = Callable[[Ints], Sequence[Sequence[str]]]  # Rows of a table, as trimmed text.


def header_position(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row with the most of the wanted names; failing that, the first that is about as full as any."""
    found = [names_found(row, wanted) for row in rows]
    if any(found):
        return found.index(max(found))
    # A frame's index is saved as a first column with no name.
    widths = [1 + _filled(row[1:]) if _filled(row) else 0 for row in rows]
    # A row with numbers is data, so its being too long does not make it the header.
    has_numbers = [any(_is_number(c.strip()) and not _YEAR.fullmatch(c.strip()) for c in row) for row in rows]
    of_words = [
        width for width, is_data in zip(widths, has_numbers, strict=True) if width > 1 and not is_data
    ]
    full = max(of_words or widths)
    return next(at for at, width in enumerate(widths) if width >= full - (full > 3))


def names_found(row: Sequence[str], wanted: Collection[str]) -> int:
    return len({fold(name) for name in wanted}.intersection(fold(cell).strip('"') for cell in row))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def check_layout(table: Table, text_rows: TextRows, wanted: Collection[str], is_whole: bool = True) -> None:
    """Refuses a first row that is no header, and rows that are not data. A part of a file cannot show a total's sum."""
    head = text_rows(np.arange(min(table.n, _SAMPLE_ROWS)))
    if not names_found(table.names, wanted) and _is_data(table.names, head):
        raise Error(
            f"{table.label} starts with data, not with the names of its columns", help="add a header row"
        )
    if table.n < 3:
        return
    first = max(0, table.n - _SAMPLE_ROWS)
    tail = text_rows(np.arange(first, table.n))
    if (row := _summary_row(table, text_rows, head, is_whole)) is not None:
        kind = "totals or averages"
    elif (row := _note_row(table, tail, first)) is not None:
        text = " ".join(filter(None, tail[row - first]))
        help = "remove it, or if it is a row, fill in its other cells"
        raise Error(f"{table.line(row)}, seems to be a note below the table: `{text[:60]}`", help=help)
    elif _has_units(head):
        row, kind = 0, "units or headings"
    else:
        return
    raise Error(f"{table.line(row)}, is a row of {kind}", help="remove it, or it would be clustered too")


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def _is_data(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """A word above numbers shows a header. Without one, a name that is like the cells below it shows data.

    Numbers are names where they are years, or rise along a scale such as 400, 410, 420.
    """
    columns = [(name, [row[at] for row in rows if row[at]]) for at, name in enumerate(names) if name]
    if any(not _is_number(name) and cells and all(map(_is_number, cells)) for name, cells in columns):
        return False
    numbers = [(name, cells) for name, cells in columns if _is_number(name)]
    are_years = all(_YEAR.fullmatch(name) and not all(map(_YEAR.fullmatch, cells)) for name, cells in numbers)
    if numbers:
        at = [at for at, name in enumerate(names) if _is_number(name)]
        steps = _steps([names[i] for i in at])
        rising = sum((_steps([row[i] for i in at]) > 0).all() for row in rows)
        is_scale = (
            len(steps) > 1 and (steps > 0).all() and (np.allclose(steps, steps[0]) or 2 * rising < len(rows))
        )
        return not (are_years or is_scale or [name for name, _ in numbers] == ["0", "1"])
    return any(
        name in cells or (looks_like_date(name) and any(map(looks_like_date, cells)))
        for name, cells in columns
    )


def _steps(texts: Sequence[str]) -> Floats:
    return np.diff([float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else np.nan for text in texts])


def _has_units(head: Sequence[Sequence[str]]) -> bool:
    """A first row with no name of its own, and words above the numbers."""
    over_numbers = [top for top, *cells in zip(*head, strict=True) if top and all(map(_is_number, cells))]
    is_nameless = not head[0][0] and all(row[0] for row in head[1:])
    return is_nameless and bool(over_numbers) and not any(map(_is_number, over_numbers))


def _summary_row(
    table: Table, text_rows: TextRows, head: Sequence[Sequence[str]], is_whole: bool
) -> int | None:
    """One that is labelled as a total or an average, or has no label, and whose numbers bear that out.

    At either end, the label alone is enough in a row that has nothing else, and the numbers alone if all are sums.
    """
    assert table.load is not None
    rows = np.unique(np.r_[:_EDGE_ROWS, table.n - _EDGE_ROWS : table.n].clip(0, table.n - 1))
    if isinstance(first_column := table.load(0), TextColumn):
        has_word = first_column.untrimmed().str.contains_any(["total"], ascii_case_insensitive=True)
        subtotals = has_word.arg_true()[:_MOST_SUBTOTALS]
        rows = np.union1d(rows, subtotals.to_numpy().astype(np.int64))
    has_labels = all(row[0] for row in head[1:-1])
    labelled, unlabelled = [], []
    for row, cells in zip(rows.tolist(), text_rows(rows), strict=True):
        words = [cell for cell in cells if cell and not _is_number(cell)]
        is_end = row in (0, table.n - 1)
        if words and re.search(_SUMMARY, words[0]):
            labelled.append(row)
            is_bare = re.fullmatch(_SUMMARY, words[0].rstrip(":")) and set(cells) - {"", "0"} == {words[0]}
            if is_end and len(words) == 1 and (is_bare or not is_whole):
                return row
        elif is_end and has_labels and not cells[0] and not words:
            unlabelled.append(row)
        if is_end and (_holds_only_sums(table, row, cells) or _holds_only_counts(table, cells)):
            return row
    if not labelled + unlabelled:
        return None
    for at in range(min(len(table.names), _MOST_COLUMNS)):
        if isinstance(numbers := table.load(at).numbers, np.ndarray):
            data = numbers.copy()
            data[labelled + unlabelled] = np.nan
            for before, row in zip([-1, *labelled], labelled, strict=False):
                if _sums_up(numbers[row], data, True) or _sums_up(
                    numbers[row], data[before + 1 : row], False
                ):
                    return row
            for row in unlabelled:
                if _sums_up(numbers[row], data, False):
                    return row
    return None


def _holds_only_sums(table: Table, row: int, cells: Sequence[str]) -> bool:
    assert table.load is not None
    terms = 0
    for at in (at for at, cell in enumerate(cells) if _is_number(cell) and cell != "0"):
        if not isinstance(numbers := table.load(at).numbers, np.ndarray):
            return False
        is_term = ~np.isnan(numbers)
        is_term[row] = False
        if not np.isclose(numbers.sum(where=is_term), numbers[row], rtol=1e-6, atol=0):
            return False
        terms += int(np.count_nonzero(np.unique(numbers[is_term])))
    return terms >= _FEWEST_TERMS


def _holds_only_counts(table: Table, cells: Sequence[str]) -> bool:
    """Labelled `Count`, with the number of other filled cells in each column. One column may do that by chance."""
    assert table.load is not None
    filled = [(at, cell) for at, cell in enumerate(cells) if cell]
    return (
        len(filled) > 2
        and fold(filled[0][1]).rstrip(":") == "count"
        and all(cell == str(np.count_nonzero(~table.load(at).empty) - 1) for at, cell in filled[1:])
    )


def _sums_up(value: float, numbers: Floats, or_averages: bool) -> bool:
    """Whether the value is the numbers' sum, or perhaps their mean or median, as rounded for print."""
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < 2 or not value or np.isnan(value):
        return False
    if np.isclose(numbers.sum(), value, rtol=1e-3, atol=0):
        return True
    half_unit = 0.5 * 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
    averages = [numbers.mean(), np.median(numbers)] if or_averages else []
    return bool(np.isclose(averages, value, 1e-9, half_unit).any())


def _note_row(table: Table, tail: Sequence[Sequence[str]], first: int) -> int | None:
    """Last rows that are nearly empty, and either stand apart after a blank row or read like a sentence."""
    assert table.lines is not None
    usual = median(map(_filled, tail))
    start = len(tail)
    while start > 2 and len(tail) - start < _EDGE_ROWS and 2 * _filled(tail[start - 1]) <= usual:
        start -= 1
    # A cell with line breaks takes several lines.
    heights = [1 + sum(cell.count("\n") for cell in row) for row in tail[:-1]]
    follows_blank = np.diff(table.lines[first:], prepend=table.lines[first]) > [1, *heights]
    for row in range(start, len(tail)):
        at, text = next((at, cell) for at, cell in enumerate(tail[row]) if cell)
        others = [cells[at] for cells in tail[:start]]
        is_apart = follows_blank[row] and not follows_blank[start - 1]
        if is_apart or (_filled(tail[row]) == 1 and _is_prose_among(text, others)):
            return first + row
    return None


def _is_prose_among(text: str, others: Sequence[str]) -> bool:
    words, most_words = len(text.split()), max(len(other.split()) for other in others)
    has_own_mark = any(
        re.search(mark, text) and not re.search(mark, "".join(others)) for mark in _PROSE_MARKS
    )
    return words > most_words + 1 or (words > 1 and has_own_mark) or text.startswith("```")
