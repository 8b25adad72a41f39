"""What calamine does not tell of a workbook, from its XML: formulas, number formats and a sheet's extent.

A sheet's XML is searched rather than parsed, since parsing it in Python is what makes other readers slow.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from xlsxwriter.utility import xl_rowcol_to_cell

_RANGE = re.compile(rb'ref="([A-Z]+)([0-9]+)(?::([A-Z]+)([0-9]+))?"')
_ADDRESS = re.compile(rb'\br="([A-Z]+)([0-9]+)"')
_PREFIX = re.compile(rb"<(\w+:)worksheet\b")
# The formats `0%` and `0.00%`, which every workbook has without listing them.
_BUILT_IN_PERCENT = ("9", "10")
# In a number format, a % that is quoted or escaped is mere text, and scales nothing.
_FORMAT_TEXT = re.compile(r'"[^"]*"|\\.')


class Cell(NamedTuple):
    """A place on a sheet, counting from 0."""

    row: int
    column: int

    @classmethod
    def at(cls, letters: bytes, number: bytes) -> "Cell":
        return cls(int(number) - 1, _column(letters))

    def __str__(self) -> str:
        return str(xl_rowcol_to_cell(*self))


def _column(letters: bytes) -> int:
    return sum(26**place * (letter - ord("A") + 1) for place, letter in enumerate(reversed(letters))) - 1


class SheetMarkup:
    def __init__(self, archive: ZipFile, title: str) -> None:
        self._archive = archive
        book_part = _related(archive, "")["officeDocument"]
        book, self._parts = ElementTree.fromstring(archive.read(book_part)), _related(archive, book_part)
        sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == title)
        xml = archive.read(self._parts[next(id for name, id in sheet.items() if name.endswith("}id"))])
        if prefix := _PREFIX.search(xml, 0, 2000):
            xml = xml.replace(b"<" + prefix[1], b"<").replace(b"</" + prefix[1], b"</")
        self._xml = xml
        # Programs that cannot calculate ask Excel to, and store nothing or 0 meanwhile.
        asks = (settings.get("fullCalcOnLoad") for settings in book.iterfind("{*}calcPr"))
        self._awaits_calculation = any(answer in ("1", "true") for answer in asks)

    def last_cell(self) -> Cell:
        """Return the last row and the last column that hold a value, though at least column Z."""
        xml = self._xml
        end = max(xml.rfind(b"</v>"), 0)
        end = max(end, xml.rfind(b"</is>", end))
        address = _ADDRESS.search(xml, max(xml.rfind(b"<c ", 0, end), 0), end)
        columns = set(re.findall(rb' r="([A-Z]{2,})[0-9]+"[^>/]*>', xml))
        return Cell(int(address[2]) - 1 if address else 0, max(map(_column, columns), default=25))

    def value_count(self) -> int:
        return self._xml.count(b"</v>") + self._xml.count(b"</is>")

    def filled_rows(self) -> int:
        return sum(1 for _ in re.finditer(rb"(?s)</(?:v|is)>.*?</row>", self._xml))

    def merged(self) -> Iterator[tuple[Cell, Cell]]:
        start = self._xml.rfind(b"</sheetData>")
        for match in re.finditer(rb"<mergeCell [^>]*>", self._xml[start:]):
            yield _corners(match[0])

    def uncalculated(self) -> Iterator[tuple[Cell, Cell]]:
        """Yield the corners of what each formula fills that has no value saved with it."""
        xml = self._xml
        unset = rb"(?:<v ?/>|<v>0?</v>)?" if self._awaits_calculation else rb"(?:<v ?/>|<v></v>)?"
        for formula in re.finditer(rb"(<f\b[^>]*?)(?:/>|>[^<]*</f>)\s*%b\s*</c>" % unset, xml):
            opening = xml[xml.rfind(b"<c", 0, formula.start()) : formula.start()]
            if b't="str"' in opening and not self._awaits_calculation:
                continue  # Its result is empty text.
            if b't="array"' in formula[1]:
                yield _corners(formula[1])
            elif address := _ADDRESS.search(opening):
                yield (Cell.at(*address.groups()),) * 2
            else:  # Cells need not say where they are.
                row_start = xml.rfind(b"<row", 0, formula.start())
                before = len(re.findall(rb"<c\b", xml[row_start : formula.start()])) - 1
                yield (Cell(xml.count(b"<row", 0, row_start), before),) * 2
                return

    def percent_rows(self) -> dict[int, set[int]]:
        """Return, for each column, the rows that are shown as percentages."""
        rows: dict[bytes, set[int]] = defaultdict(set)
        if styles := b"|".join(b"%d" % style for style in self._percent_styles()):
            pattern = rb'<c (?=[^>]*?\bs="(?:%b)")[^>]*?\br="([A-Z]+)([0-9]+)"' % styles
            for letters, number in re.findall(pattern, self._xml):
                rows[letters].add(int(number) - 1)
        return {_column(letters): found for letters, found in rows.items()}

    def _percent_styles(self) -> list[int]:
        if "styles" not in self._parts:
            return []
        styles = ElementTree.fromstring(self._archive.read(self._parts["styles"]))
        codes = dict.fromkeys(_BUILT_IN_PERCENT, "%")
        for own in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[own.get("numFmtId", "")] = _FORMAT_TEXT.sub("", own.get("formatCode", ""))
        formats = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
        return [index for index, format in enumerate(formats) if "%" in codes.get(format, "")]


def _corners(tag: bytes) -> tuple[Cell, Cell]:
    left, top, right, bottom = next(_RANGE.finditer(tag)).groups()
    return Cell.at(left, top), Cell.at(right or left, bottom or top)


def _related(archive: ZipFile, part: str) -> dict[str, str]:
    """Return the parts that one refers to, by id and by the last word of their type, which Strict keeps."""
    folder, name = posixpath.split(part)
    found = {}
    for link in ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels"))):
        target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/")
        found[link.attrib["Id"]] = found[link.attrib["Type"].rpartition("/")[2]] = target
    return found
