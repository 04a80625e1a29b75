"""The text of a click table: its header, which program's habits it has, and its numbers."""

import csv
import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from siamjax.errors import InputError
from siamjax.io.calibration import UNITS, unit_name

MAX_CHARACTERS = 16_000_000
_HEADER_WITHIN = 50  # Lines that are not blank

_TITLE = re.compile(rf"(.+?)(?:[ _]?[(\[](.*)[)\]]|[ _/]+(?:in )?({'|'.join(UNITS.values())}))?")
_IMAGE = ("image", "image name", "file", "file name", "filename")
_FROM_ZERO = ("", "#", "index", "from 0", "0-based")
_SUMMARIES = {"total", "sum", "average", "mean", "sd", "min", "max"}
_FIJI_MEASURES = {"Area", "Mean", "Min", "Max", "XM", "Ch", "Counter", "Label"}

_PLAIN = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([., '\u2019])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?")
# With three digits before the mark it would be 100,000 pixels or more, which no image here has.
_TWO_READINGS = re.compile(r"[-+]?[1-9]\d?([.,])\d{3}")


class Column(NamedTuple):
    place: int
    title: str
    unit: str


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: Column) -> str:
        return self.cells[column.place] if column.place < len(self.cells) else ""


def row_error(table: str | Path, row: int, problem: str) -> InputError:
    """The error for one row of a table."""
    return InputError(f"{table}, row {row}: {problem}")


@dataclasses.dataclass(frozen=True)
class Table:
    """A click table whose columns are known.

    Attributes:
        frames: The columns that say which frame is meant, by name; several for a hyperstack.
        fiji: Whether it is a Results table of Fiji's. "maybe" is `X` and `Y` with no other sign.
        decimal_marks: Those of "." and "," that are known not to group thousands here.
    """

    path: Path
    rows: list[Row]
    x: Column
    y: Column
    image: Column | None
    label: Column | None
    frames: dict[str, Column]
    fiji: Literal["yes", "maybe", "no"]
    decimal_marks: str

    def text(self, row: Row, column: Column) -> str:
        """A cell that must not be empty."""
        if text := row.cell(column):
            return text
        raise row_error(
            self.path, row.line, f"{column.title} is empty. Fill it in, or delete the row."
        )

    def number(self, row: Row, column: Column) -> float:
        """A cell's finite number, with a decimal point or comma."""
        text = self.text(row, column)
        digits = _digits(text)
        if two := _TWO_READINGS.fullmatch(digits):
            if two[1] not in self.decimal_marks:
                raise row_error(
                    self.path,
                    row.line,
                    f"{column.title} is '{text}', where '{two[1]}' may mark decimals or thousands. "
                    f"Write {digits.replace(two[1], '')} or {digits}0.",
                )
        elif not _PLAIN.fullmatch(digits) and (grouped := _GROUPED.fullmatch(digits)):
            digits = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
        if _PLAIN.fullmatch(digits) and math.isfinite(value := float(digits.replace(",", "."))):
            return value
        raise row_error(
            self.path,
            row.line,
            f"{column.title} is '{text[:40]}', which is not a finite number. "
            "Correct it, or delete the row.",
        )


def _digits(text: str) -> str:
    """A number's text without typographic signs and spaces. Overlong text is no number."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    text = " ".join(text.removesuffix("px").split())
    return text if len(text) < 100 else ""


def _decimal_marks(cells: Iterable[str], *, presumed: str) -> str:
    """The decimal mark that the numbers show, as 12,5 does and 1,234 does not."""
    shown = set()
    for digits in map(_digits, cells):
        if marks := re.findall("[.,]", digits):
            grouped = _GROUPED.fullmatch(digits)
            plain = _PLAIN.fullmatch(digits) and not _TWO_READINGS.fullmatch(digits)
            if plain or (grouped and grouped[3]):
                shown.add(marks[-1])
    return presumed if not shown else "".join(shown) if len(shown) == 1 else ""


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path of --clicks.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Give a CSV file.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save the table as 'CSV UTF-8', not as a workbook."
        ) from error
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"{path} is over the limit of {MAX_CHARACTERS // 10**6} MB for a click table. "
            "Split it, or drop the columns that are not needed."
        )
    if not text.strip():
        raise InputError(f"{path} is empty. Give it the header x,y and one row per click.")
    return text.split("\n")


def _columns(titles: Sequence[str]) -> dict[str, list[Column]]:
    """The columns by name, without unit and letter case."""
    columns: dict[str, list[Column]] = {}
    for place, title in enumerate(titles):
        title = " ".join(unicodedata.normalize("NFC", title).lstrip("# ").split())
        if len(title) < 100 and (match := _TITLE.fullmatch(title.casefold())):
            column = Column(place, title, unit_name(match[2] or match[3] or ""))
            columns.setdefault(re.sub("[-_]", " ", match[1]), []).append(column)
    return columns


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The index, delimiter and cells of the first line that names both coordinates."""
    filled = ((index, line) for index, line in enumerate(lines) if line.strip())
    head = list(itertools.islice(filled, _HEADER_WITHIN))
    nearest = head[0]
    for (index, line), delimiter in itertools.product(head, ",;\t|"):
        if len(line) <= csv.field_size_limit():
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            found = _columns(titles).keys()
            if found >= {"x", "y"} or found >= {"axis 0", "axis 1"}:
                return index, delimiter, titles
            if found & {"x", "y"} and nearest is head[0]:
                nearest = index, line
    raise InputError(
        f"{path} has no header with the columns x and y; row {nearest[0] + 1} is "
        f"{nearest[1][:60]!r}. Name them above the clicks, as in image,x,y, and save as CSV UTF-8."
    )


def _rows(path: Path, lines: Sequence[str], header: int, delimiter: str) -> Iterator[Row]:
    """The rows below the header, without empty ones, comments and repeats of the header."""
    reader = csv.reader(
        (line + "\n" for line in lines[header:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,  # Otherwise a stray quote would swallow the rows after it.
    )
    line, titles = header + 1, None
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            titles = titles or cells
            comment = len(cells) == 1 and cells[0].startswith("# ")
            if any(cells[len(titles) :]):
                raise row_error(
                    path,
                    line,
                    f"{lines[line - 1][:60]!r} has {len(cells)} cells, but the header has "
                    f"{len(titles)}. Use decimal points, and quote text that holds {delimiter!r}.",
                )
            if any(cells) and cells != titles and not comment:
                yield Row(line, cells)
            line = header + reader.line_num + 1
    except csv.Error as error:
        raise row_error(
            path, line, f"{lines[line - 1][:60]!r} cannot be read ({error}). Check its quotes."
        ) from error


def _is_fiji(columns: dict[str, list[Column]], line: str) -> Literal["yes", "maybe", "no"]:
    """Fiji writes `X` and `Y` in capitals, and a space above its row numbers."""
    places = {c.title: c.place for same in columns.values() for c in same}
    if not all(any(c.title[0] == n.upper() for c in columns.get(n, [])) for n in "xy"):
        return "no"
    numbered = 0 not in places.values() and (line[0] == " " or _FIJI_MEASURES & places.keys())
    if numbered or "Slice" in places:
        return "yes"
    return "no" if {"Image", "IMAGE", "FRAME"} & places.keys() else "maybe"  # Capitals by habit


def read_table(path: Path) -> Table:
    """Read the text, and find the header and the columns that matter."""
    lines = _lines(path)
    header, delimiter, titles = _find_header(path, lines)
    columns = _columns(titles)

    def only(name: str) -> Column:
        same = [column for column in columns[name] if column.unit in ("", "px")] or columns[name]
        if len(same) > 1:
            both = f"'{same[0].title}' and '{same[1].title}'"
            raise row_error(path, header + 1, f"it has {name} twice, as {both}. Keep one column.")
        return same[0]

    if columns.keys() >= {"x", "y"}:
        axes = [*(name for name in ("frame", "slice") if name in columns), "y", "x"]
    elif "vertex index" in columns:
        raise InputError(f"{path} holds napari's shapes. Click in a points layer, and save that.")
    else:
        axes = list(itertools.takewhile(columns.__contains__, map("axis {}".format, range(9))))
    frames = {name: only(name) for name in axes[:-2]}
    for column in frames.values():
        if column.unit not in _FROM_ZERO:
            raise row_error(
                path,
                header + 1,
                f"'{column.title}' is not a plain count. Name it frame if it counts frames "
                "from 0, or Slice if from 1.",
            )
    y, x = map(only, axes[-2:])
    image = next((only(name) for name in _IMAGE if name in columns), None)
    fiji = _is_fiji(columns, lines[header])
    label = only("label") if fiji != "no" and "label" in columns else None

    # A total, or Fiji's Results > Summarize, has its name in place of the row's number or Label.
    numbered = titles[0].strip().casefold() in ("", "#", "index", "id")
    names = [column for column in (Column(0, "", "") if numbered else None, label) if column]
    rows = [
        row
        for row in _rows(path, lines, header, delimiter)
        if not any(row.cell(column).casefold() in _SUMMARIES for column in names)
    ]
    if not rows:
        raise InputError(f"{path} has a header but no clicks. Add one row per click.")
    # Semicolons come from the regions that group thousands with a point. Fiji never groups them.
    presumed = ".," if fiji == "yes" else "" if delimiter == ";" else "."
    cells = (row.cell(column) for row in rows for column in (x, y))
    marks = _decimal_marks(cells, presumed=presumed)
    return Table(path, rows, x, y, image, label, frames, fiji, marks)
