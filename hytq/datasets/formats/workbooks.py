"""Spreadsheets. Each visible sheet is written as CSV and read as that, so that the two cannot differ."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import python_calamine

from hytq.datasets.formats import delimited, text_files
from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

# Calamine gives an error cell as an empty one. These turn it into its text, such as #N/A, in .xlsx and in .ods.
_ERROR_CELLS = ((rb"""(<(?:\w+:)?c [^>]*?\bt=["'])e\b""", rb"\1str"), (rb' office:string-value=""', b""))


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    zipped = zipfile.is_zipfile(path)
    try:
        book = python_calamine.load_workbook(_with_errors_as_text(path) if zipped else path)
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
            and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
        }
    except python_calamine.CalamineError as error:
        raise ValueError(error) from error
    sheets = {title: rows for title, rows in sheets.items() if rows}
    if not sheets:
        raise InputError(f"{path} has no visible sheet with any cells")
    for title, rows in sheets.items():
        text = io.StringIO()
        csv.writer(text).writerows(map(_written, row) for row in rows)
        source = Source(f"{path}, sheet {title!r}" if len(sheets) > 1 else str(path))
        table = delimited.parse(source, text.getvalue().encode(), ",", options)
        yield replace(table, titles=(title, *table.titles), on_change=None if zipped else False)


def _with_errors_as_text(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as patched:
        size = sum(member.file_size for member in archive.infolist())
        text_files.check_count(path, size, text_files.MAX_TEXT_BYTES, "bytes of text")
        for name in archive.namelist():
            content = archive.read(name)
            for pattern, replacement in _ERROR_CELLS:
                content = re.sub(pattern, replacement, content)
            patched.writestr(name, content)
    copy.seek(0)
    return copy


def _written(cell: object) -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
