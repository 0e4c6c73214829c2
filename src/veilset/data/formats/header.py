"""Where the table starts in a grid of cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice

from veilset import limits
from veilset.data.formats.text_files import HEAD_LINES, Row
from veilset.data.names import listed, plain
from veilset.data.types.text import NO_NUMBER
from veilset.errors import InputError
from veilset.settings import ReadOptions

NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)
FEWEST_ANSWERS = 10  # rows that it takes to tell a row of questions from the answers under it


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _holds_something(cells: list[str]) -> bool:
    """A row of dashes is a rule. A lone empty cell in quotes is the missing value of a one-column table."""
    if len(cells) == 1:
        return not cells[0].isspace()
    return bool("".join(cells).strip(" \t\xa0-="))


def names_found(cells: list[str], expected: Collection[str]) -> int:
    return len({plain(cell) for cell in cells} & {plain(name) for name in expected})


def _first_full_row(head: list[Row]) -> int:
    """The first row of the usual width that is more than half filled. Those above it are titles."""
    width = Counter(len(cells) for _, cells in head).most_common(1)[0][0]
    most = max(_filled(cells) for _, cells in head)
    return next((i for i, (_, cells) in enumerate(head) if len(cells) >= width and _filled(cells) > most / 2), 0)


def _looks_like_data(cells: list[str], below: list[Row]) -> bool:
    """A header holds few numbers, and its names do not come up again in their columns."""
    texts = [(i, cell.strip()) for i, cell in enumerate(cells) if cell.strip()]
    like_data = sum(
        bool(NUMBER.fullmatch(text)) or any(i < len(row) and row[i].strip() == text for _, row in below)
        for i, text in texts
    )
    return like_data > len(texts) / 3


def _lacks_row_names(head: list[Row], at: int) -> bool:
    """R writes a name of its own before each row, and none before the header."""
    header, below = head[at][1], [cells for _, cells in head[at + 1 :]]
    return (
        _filled(header) == len(header)
        and all(len(cells) == len(header) + 1 for cells in below)
        and any(cells[-1].strip() for cells in below)
        and len({cells[0] for cells in below}) == len(below)
    )


def _survey_rows(rows: list[list[str]]) -> int:
    """How many of the first rows under the header are a survey tool's questions and ids, and no answers."""
    for i, cells in enumerate(rows[:2]):
        if sum(cell.startswith('{"ImportId"') for cell in cells) > len(cells) / 2:
            return i + 1
    if len(rows) <= FEWEST_ANSWERS:
        return 0
    kinds = [sum(cell in ("Response", "Open-Ended Response") for cell in cells) for cells in rows]  # SurveyMonkey's
    if kinds[0] > 1 and not any(kinds[1:]):
        return 1
    # Otherwise it takes words above a column of numbers, a second sign, and no cell that could be an answer.
    above_numbers, above_choices = [], []
    for cell, *below in zip(*rows, strict=False):
        cell, answers = cell.strip(), [answer.strip() for answer in below if answer.strip().lower() not in NO_NUMBER]
        if not cell:
            continue
        if cell in answers or cell.lower() in NO_NUMBER or not re.search(r"[^\W\d]{2}", cell):
            return 0
        if answers and all(map(NUMBER.fullmatch, answers)):
            above_numbers.append(cell)
        elif len(set(answers)) < len(answers) / 3:
            above_choices.append(cell)
    return int(bool(above_numbers) and len({*above_numbers, *above_choices}) > 1)


def _locate(head: list[Row], expected: Collection[str], options: ReadOptions, source: str) -> tuple[list[str], int]:
    """The header's cells, and the position in `head` of the first row of data."""
    if options.header_row is not None:
        at = next((i for i, (number, _) in enumerate(head) if number == options.header_row), None)
        if at is None:
            raise InputError(f"Line {options.header_row} of {source} is empty or missing. Check --header-row.")
        header = ["", *head[at][1]] if _lacks_row_names(head, at) else head[at][1]
        return list(options.columns) or header, at + 1
    at = _first_full_row(head)
    if options.columns:
        has_header = names_found(head[at][1], options.columns) > len(options.columns) / 2
        return list(options.columns), at + 1 if has_header else at
    # Names that the caller is looking for tell the header from a title, group names or codes above it.
    hits = [names_found(cells, expected) for _, cells in head[at : at + 20]]
    if at and _lacks_row_names(head, at - 1):
        is_only_header = not max(hits) and len(head[at][1]) > 2 and _looks_like_data(head[at][1], head[at + 1 :])
        if is_only_header or names_found(head[at - 1][1], expected) > max(hits):
            return ["", *head[at - 1][1]], at
    if max(hits):
        at += hits.index(max(hits))
    elif _looks_like_data(head[at][1], head[at + 1 :]):
        raise InputError(
            f"{source} seems to have no header: line {head[at][0]} looks like data. Add a first line of names, or "
            f"name its {len(head[at][1])} columns with --columns a,b,c. If that line is the header, pass --header-row."
        )
    return head[at][1], at + 1


def split_header(
    rows: Iterator[Row], expected: Collection[str], options: ReadOptions, source: str
) -> tuple[list[str], Iterator[list[str]]]:
    """Column names ('' where a column has none) and the rows of data, each as wide as the names."""
    rows = (row for row in rows if _holds_something(row[1]))
    head = list(islice(rows, HEAD_LINES))
    if not head:
        raise InputError(f"{source} is empty. Give a table with a header and rows.")
    if max(len(cells) for _, cells in head) > limits.COLUMNS:
        raise InputError(f"{source} has more than {limits.COLUMNS:,} columns. Keep only those that matter.")
    cells, start = _locate(head, expected, options, source)
    names = [cell.strip() for cell in cells]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{source} has several columns called {listed(repeated)}. Give each its own name.")
    start += _survey_rows([row for _, row in head[start:]])
    return names, _body(chain(head[start:], rows), cells, source)


def _body(rows: Iterator[Row], header: list[str], source: str) -> Iterator[list[str]]:
    """The rows of data, each as wide as the header. A row of another length, or of totals, is refused."""
    width = len(header)
    named = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)
    last, totals = 0, []
    for number, cells in rows:
        if (cells == [""] and width > 1) or cells == header:  # files joined end to end repeat their header
            continue
        if len(cells) != width:
            if len(cells) < named or _filled(cells[width:]):
                raise InputError(
                    f"Line {number} of {source} has {len(cells)} cells, but there are {width} columns. Remove the "
                    "line if it is a note, put quotes around cells that hold the separator, or pass --separator."
                )
            cells = (cells + [""] * width)[:width]
        if TOTAL.fullmatch(cells[0].strip()):
            totals.append(number)
        last = number
        yield cells
    if totals == [last]:  # among others like it, it is a row of data
        raise InputError(f"Line {last} of {source} looks like a row of totals. Remove it.")
