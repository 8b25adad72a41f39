"""An uploaded file: its format, the quick checks at upload, and its table."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass

from app.content import Content, opened
from solvers.core.errors import InputError
from solvers.core.limits import Size
from solvers.core.tables import Table
from solvers.core.units import split_unit, with_plain_names

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PARQUET = "application/vnd.apache.parquet"
ANY_FILE = "application/octet-stream"
FORMATS = {
    "text/csv": "csv",
    XLSX: "xlsx",
    PARQUET: "parquet",
    ANY_FILE: "any",
    "application/csv": "csv",
    "text/tab-separated-values": "csv",
    "text/plain": "csv",
    "application/vnd.ms-excel": "csv",  # What Windows calls a .csv file once Excel is installed.
    "application/parquet": "parquet",
    "application/x-parquet": "parquet",
}
_SIGNATURES = {
    b"PK\x03\x04": "xlsx",
    b"PAR1": "parquet",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
}


def checked_format(content: Content, declared: str) -> str:
    """Return a file's format by its first bytes, refusing one that is plainly not what was declared."""
    with opened(content) as file:
        signature = file.read(4)
    if not signature:
        raise InputError("The file is empty. Send its bytes as the request's body.")
    found = _SIGNATURES.get(signature, "csv")
    if found not in FORMATS.values() or declared not in (found, "any"):
        raise InputError(
            f"The file looks like {'text' if found == 'csv' else found}. "
            "Save it as CSV, xlsx or Parquet, and send the Content-Type that fits."
        )
    return found


@dataclass(frozen=True)
class TableFile:
    content: Content
    format: str
    charset: str | None = None
    sheet: str | None = None

    def unpacked_size(self) -> int:
        """Return the bytes that a workbook inflates to; `zipfile` never yields more than is declared."""
        if self.format != "xlsx":
            return 0
        try:
            with opened(self.content) as file, zipfile.ZipFile(file) as archive:
                return sum(member.file_size for member in archive.infolist())
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise InputError("The workbook is damaged or cut short. Save and send it again.") from None

    def read(self, columns: Mapping[str, str | None] | None = None, limit: Size = "transitions") -> Table:
        """Parse the file and apply its map. This belongs in a worker, where memory and time are limited."""
        from app.tables.footnotes import without_footnotes

        mapped = {split_unit(header)[0] for header in (columns or {}).values() if header}
        return with_plain_names(without_footnotes(self._read_as_typed(limit, mapped))).mapped(columns or {})

    def _read_as_typed(self, limit: Size, mapped: set[str]) -> Table:
        if self.format == "parquet":
            from app.tables.parquet import read_parquet

            return read_parquet(self.content, limit)
        with opened(self.content) as file:
            if self.format == "xlsx":
                from app.tables.workbooks import read_workbook

                return read_workbook(file, self.sheet, limit, mapped)
            from app.tables.delimited import read_delimited

            return read_delimited(file, self.charset, limit, mapped)
