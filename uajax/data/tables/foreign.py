"""Workbooks, and the files of Stata, SAS and SPSS, as JSON.

`typed.py` runs this file as a program of its own, with a cap on its memory. The libraries set aside
as much as a file claims to need, and a damaged file can crash them. It imports nothing of uajax.
"""

import datetime
import json
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_CELLS = 10_000_000
MOST_BYTES = 2**30  # of a file, unpacked
MOST_MEMORY = 2 * 2**30
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por"}
STATISTICS |= {".sas7bdat": "sas7bdat", ".xpt": "xport"}


def _sheets(path: Path, wanted: str) -> dict[str, Any]:
    """The names of the visible sheets, and the cells of the wanted one, or else of all those."""
    from python_calamine import SheetVisibleEnum, load_workbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as packed:
            if sum(entry.file_size for entry in packed.infolist()) > MOST_BYTES:
                raise MemoryError
    book = load_workbook(path)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    chosen = [name for name in book.sheet_names if name.strip().casefold() == wanted.casefold()]
    sheets, cells = {}, 0
    for name in chosen if wanted else visible:
        sheet = book.get_sheet_by_name(name)
        if (cells := cells + sheet.height * sheet.width) > MOST_CELLS:
            raise MemoryError
        if sheet.start:
            merged = sheet.merged_cell_ranges or []
            sheets[name] = {"start": sheet.start, "merged": merged, "rows": sheet.to_python()}
    return {"names": visible, "sheets": sheets}


def _variables(path: Path) -> dict[str, Any]:
    """The columns, in which the file's own codes for missing are null, and their value labels."""
    import pyreadstat

    if path.suffix.casefold() == ".xpt" and path.stat().st_size % 80:  # it counts no rows
        raise EOFError("it is cut short")
    read = getattr(pyreadstat, f"read_{STATISTICS[path.suffix.casefold()]}")
    options: dict[str, Any] = {"output_format": "dict"}
    about = read(path, metadataonly=True, **options)[1]
    most = MOST_CELLS // max(about.number_columns, 1)
    if (about.number_rows or 0) > most:
        raise MemoryError
    if (about.number_rows or 0) <= 0:  # some formats do not say
        options["row_limit"] = most + 1
    if path.suffix.casefold() == ".sas7bdat":  # SAS keeps value labels in a file of their own
        catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
        if catalog := next(filter(Path.is_file, catalogs), None):
            labels = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            about.variable_value_labels = {
                name: labels[key] for name, key in about.variable_to_label.items() if key in labels
            }
    columns = {name: list(cells) for name, cells in read(path, **options)[0].items()}
    if any(len(cells) > most for cells in columns.values()):
        raise MemoryError
    return {
        "columns": columns,
        "labels": {name: [*texts.items()] for name, texts in about.variable_value_labels.items()},
        "single": [name for name, kind in about.readstat_variable_types.items() if kind == "float"],
    }


def _as_text(cell: Any) -> str:
    """A date or a time in ISO 8601, and a duration as hours, minutes and seconds."""
    if not isinstance(cell, datetime.timedelta):
        return str(cell)
    minutes, seconds = divmod(abs(cell.total_seconds()), 60)
    return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"


def _main(file: str, sheet: str) -> None:
    with suppress(ImportError, ValueError):  # Windows has no such cap, and one may be lower already
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    path = Path(file)
    found = _sheets(path, sheet) if path.suffix.casefold() in WORKBOOKS else _variables(path)
    sys.stdout.write(json.dumps(found, default=_as_text))


if __name__ == "__main__":
    _main(*sys.argv[1:])
