"""The formats, a file each, all giving one `Dataset`."""

from pathlib import Path

from uajax.data.archive import check_exists
from uajax.data.formats import arrays, case_files, meds, physionet, tables, yaib
from uajax.data.formats.contract import Format
from uajax.data.plan import Source
from uajax.data.tables.typed import is_typed

# The first to claim a source reads it.
FORMATS = [module.FORMAT for module in (yaib, meds, arrays, physionet, case_files, tables)]


def recognise(source: Source, planned: str | None = None) -> Format:
    """The format of a path or a data frame. `planned` names that of the training data."""
    if isinstance(source, Path) and is_typed(source):
        return tables.FORMAT
    if isinstance(source, Path):
        check_exists(source)
    found = next(format for format in FORMATS if format.claims(source))
    later = (f for f in FORMATS if f.name == planned and f.claims_later(source))
    return next(later, found) if found is tables.FORMAT else found
