"""Class names from lines of text and from CSV, with or without their numbers."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..inputs.tables import NUMBER, Row, delimiter_of, read_rows

NAME_HEADING = re.compile(r"[\w ]{0,20}?[ _]?names?|(class[ _]?)?labels?|class(es)?|category|species", re.IGNORECASE)
_NUMBER_HEADING = re.compile(
    r"((class|label|category)[ _]?)?(id|idx|index|no\.?|nr|num(ber)?|code|#)|class|label|target|", re.IGNORECASE
)
_NUMBER_FIRST = re.compile(r"(\d{1,9})(\s*[:,;=|]\s*|[.)]?\s+(?:-\s+)?|$)(.*)")
_NUMBER_LAST = re.compile(r"(.*?[^\s:,;=|])(\s*[:,;=|]\s*|\s+)(\d{1,9})")
_WHOLE = re.compile(r"\d{1,9}([.,]0+)?|\d(\.\d{1,20})?e\+0\d", re.IGNORECASE)  # as 3, 3.0 or NumPy's 3.000e+00
_NO_NUMBER = re.compile(r"nan|n/?a|null|inf|#\w.*", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_UNNAMED_BY_PANDAS = (["0", "1"], ["", "0"], ["", "0", "1"])  # it numbers the columns that have no names
_UNUSED = ("", "???")
_PLACEHOLDER = re.compile(r"|\?+|n/?a|none|unused|unknown|reserved", re.IGNORECASE)
_LONGEST_NUMBERED_LINE = 1000


@dataclass(frozen=True)
class Names:
    names: dict[int, str]  # by class number
    is_numbered: bool  # whether the file gives the numbers, or else they come from counting its lines
    whole_lines: tuple[str, ...] = ()  # for lines such as "1 cat", whose numbers might be part of the names
    doubtful_header: str = ""  # a header with none of the usual words, which might be a label that lost its number


def numbered(pairs: Iterable[tuple[int, str]], whole_lines: Sequence[str] = ()) -> Names:
    names: dict[int, str] = {}
    for number, name in pairs:
        if names.setdefault(number, name) != name:
            raise ValueError(f"class {number} is both {names[number][:40]!r} and {name[:40]!r}. Give it one name.")
    return Names(names, True, tuple(whole_lines))


def counted(names: Iterable[str]) -> Names:
    return Names(dict(enumerate(names)), False)


def from_lines(text: str) -> Names:
    lines = [line.strip() for line in text.rstrip().splitlines()]
    written = [line for line in lines if line not in _UNUSED]
    if any(len(line) > _LONGEST_NUMBERED_LINE for line in written):
        return counted(lines)
    if any(_is_header(re.split(r"\s*[,;\t]\s*", line.replace('"', ""))) for line in written[:5]):
        return from_table(text)
    if written and _is_header(written[0].split()):
        del written[0]
    return _number_first(written) or _number_last(written) or counted(lines)


def _is_header(cells: Sequence[str]) -> bool:
    names = {k for k, cell in enumerate(cells) if NAME_HEADING.fullmatch(cell)}
    numbers = {k for k, cell in enumerate(cells) if _NUMBER_HEADING.fullmatch(cell)}
    return bool(names and numbers) and len(names | numbers) > 1


def _number_first(lines: Sequence[str]) -> Names | None:
    """Names may start with a number too: "20 mph" and "30 mph", or "1 euro" and "2 euro"."""
    matches = [match for line in lines if (match := _NUMBER_FIRST.fullmatch(line))]
    pairs = [(int(match[1]), _unquoted(match[3])) for match in matches]
    if len(pairs) < max(2, len(lines)) or min(pairs)[0] > 1 or len({name for _, name in pairs}) < 2:
        return None
    if matches[0][2] != " ":
        return numbered(pairs)
    return numbered(pairs, lines) if len(dict(pairs)) == len(pairs) and _stay_distinct(pairs) else None


def _stay_distinct(pairs: Sequence[tuple[int, str]]) -> bool:
    """Without their numbers, "1 star" and "2 stars" are one name. A few may repeat: ImageNet has two cranes."""
    names = [name.casefold().removesuffix("s") for _, name in pairs if not _PLACEHOLDER.fullmatch(name)]
    return len(set(names)) >= 0.9 * len(names)


def _number_last(lines: Sequence[str]) -> Names | None:
    """Names may end with a number too: "Grade 1" and "Grade 2"."""
    matches = [match for line in lines if (match := _NUMBER_LAST.fullmatch(line))]
    pairs = [(int(match[3]), _unquoted(match[1])) for match in matches]
    if len(pairs) < max(2, len(lines)) or not _stay_distinct(pairs):
        return None
    if matches[0][2] != " ":
        return numbered(pairs) if min(pairs)[0] <= 1 else None
    return numbered(pairs, lines) if _counts_up([number for number, _ in pairs]) else None


def _counts_up(numbers: Sequence[int]) -> bool:
    """Whether they count from 0 or 1 with no gap, in any order."""
    return min(numbers) <= 1 and sorted(numbers) == list(range(min(numbers), min(numbers) + len(numbers)))


def _unquoted(name: str) -> str:
    match = re.fullmatch(r"""(["'])(.*)\1,?""", name)
    return match[2] if match else name


def from_table(text: str) -> Names:
    lines = io.StringIO(text, newline=None).readlines()
    headings, rows = _split_header(list(read_rows(lines, delimiter_of(lines, ";\t|,"))))
    if len(rows) == 1 and not headings and not _WHOLE.fullmatch(rows[0].cells[0]):
        return counted(rows[0].cells)
    if not rows:
        return counted([])
    names = _from_columns(headings, rows[:-1] if _ends_in_a_total(rows) else rows)
    is_known = any(cell and (NAME_HEADING.fullmatch(cell) or _NUMBER_HEADING.fullmatch(cell)) for cell in headings)
    return replace(names, doubtful_header=",".join(headings)) if any(headings) and not is_known else names


def _ends_in_a_total(rows: list[Row]) -> bool:
    """Receipts have a class named "total" too, but its row has a class number, and sums nothing."""
    *above, last = rows
    if not above or not any(map(_TOTAL.fullmatch, last.cells)):
        return False
    for k in range(min(len(row.cells) for row in above)):
        if all(_WHOLE.fullmatch(row.cells[k]) for row in above):
            numbers, cell = [_whole(row.cells[k]) for row in above], "".join(last.cells[k : k + 1])
            if _WHOLE.fullmatch(cell) and _counts_up([*numbers, _whole(cell)]):
                return False
            if _TOTAL.fullmatch(cell) or not cell or (_WHOLE.fullmatch(cell) and _whole(cell) == sum(numbers)):
                return True
    return False


def _whole(cell: str) -> int:
    return round(float(cell.replace(",", ".")))


def _from_columns(headings: list[str], rows: list[Row]) -> Names:
    width = max(len(headings), *(len(row.cells) for row in rows))
    heading = dict.fromkeys(range(width), "") | dict(enumerate(headings))
    columns = [[row.cells[k] if k < len(row.cells) else "" for row in rows] for k in range(width)]
    whole = [k for k, column in enumerate(columns) if all(map(_WHOLE.fullmatch, column))]
    worded = [k for k, column in enumerate(columns) if k not in whole and re.search(r"[^\W\d_]", "".join(column))]
    stated = [k for k in range(width) if heading[k] and _NUMBER_HEADING.fullmatch(heading[k])]

    def fitness_for_names(k: int) -> tuple[int, ...]:
        """The header decides. Without one, the last column wins, unless it is numbers with a stray word."""
        is_mostly_words = 2 * sum(bool(_WHOLE.fullmatch(cell)) for cell in columns[k]) < len(rows)
        is_headed = bool(NAME_HEADING.fullmatch(heading[k]))
        return "name" in heading[k].lower(), is_headed, k not in stated, is_mostly_words, k

    headed = [k for k in range(width) if NAME_HEADING.fullmatch(heading[k]) and "name" in heading[k].lower()]
    name = max(headed + worded or range(width), key=fitness_for_names)
    is_in_doubt = stated == [name] or not NAME_HEADING.fullmatch(heading[name])
    if is_in_doubt and all(map(NUMBER.fullmatch, columns[name])) and any(each != columns[name] for each in columns):
        raise ValueError("it holds only numbers. If one column of them has the names, give it the heading `name`.")
    numbers = {k: list(map(_whole, columns[k])) for k in whole if k != name}
    likely = [k for k in stated if k in numbers] + [k for k in numbers if _counts_up(numbers[k]) or not headings]
    if likely:
        return numbered(zip(numbers[likely[0]], columns[name], strict=True))
    for k in range(width):
        odd = [row.line for row, cell in zip(rows, columns[k], strict=True) if not _WHOLE.fullmatch(cell)]
        if k != name and (k in stated or not headings) and 0 < len(odd) <= len(rows) / 2:
            raise ValueError(f"line {odd[0]} has no class number in column {k + 1}, and other lines have one")
    return counted(columns[name])


def _split_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header is the row above the first that has a number. In a table of words alone, its own words show it."""
    if rows and rows[0].cells in _UNNAMED_BY_PANDAS and not all(map(_WHOLE.fullmatch, rows[-1].cells)):
        return [""] * len(rows[0].cells), rows[1:]
    has_number = [any(map(_WHOLE.fullmatch, row.cells)) for row in rows]
    first = has_number.index(True) if any(has_number) else len(rows)
    if 0 < first < len(rows) and has_number[-1] and len(rows[first].cells) > 1:
        while first and any(map(_NO_NUMBER.fullmatch, rows[first - 1].cells)):  # a label that lost its number
            first -= 1
        return rows[first - 1].cells if first else [], rows[first:]
    headed = (k for k, row in enumerate(rows[:5]) if any(map(NAME_HEADING.fullmatch, row.cells)) and not has_number[k])
    header = next(headed, None)
    return ([], rows) if header is None else (rows[header].cells, rows[header + 1 :])
