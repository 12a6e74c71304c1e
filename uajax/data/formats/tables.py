"""Long and wide tables: delimited text, workbooks, Stata, SAS, SPSS, Parquet or data frames."""

from pathlib import Path

from uajax.data.archive import parquet_files
from uajax.data.dataset import Dataset
from uajax.data.formats.contract import Format, Sharding
from uajax.data.plan import Plan, Source
from uajax.data.tables.assembly import read_tables
from uajax.data.tables.drafts import Draft
from uajax.data.tables.layouts import plan_ids
from uajax.data.tables.table import Table
from uajax.data.tables.typed import is_typed
from uajax.errors import UajaxError, name_some


def _read(
    sources: list[Source], labels: Source | bool, static: list[Source], plan: Plan
) -> Dataset:
    for source in sources:
        if isinstance(source, Path) and source.is_dir():
            _check_shards(source)
    return read_tables([plan.piece.rows] if plan.piece else sources, labels, static, plan)


def _id_column(table: Table, plan: Plan) -> str:
    return str(plan_ids([Draft(table, "series", plan)], plan)[0].layout.one("id"))


def _check_shards(folder: Path) -> None:
    """A folder is one table only if it holds that table's Parquet shards."""
    shards = parquet_files(folder)
    if cohorts := [file.parent for file in shards if file.name == "dyn.parquet"]:
        raise UajaxError(f"holds YAIB cohorts; name one, such as {cohorts[0]}", path=folder)
    if any("=" in file.parent.name for file in shards if file.parent != folder):
        raise UajaxError("keeps a column in its folders' names; write one file", path=folder)
    if (folder / "_delta_log").is_dir():
        message = "is a Delta table, which keeps deleted rows in its files; export it as Parquet"
        raise UajaxError(message, path=folder)
    if shards:
        return
    typed = [file for file in sorted(folder.iterdir()) if is_typed(file)]
    if tables := sorted(folder.rglob("[!.]*.[ct]sv*")) or typed:
        raise UajaxError(
            f"is a folder of tables; name those with measurements, such as {tables[0]}, and "
            "give the others with --static and --labels",
            path=folder,
        )
    held = name_some(sorted(entry.name for entry in folder.iterdir()), 5) or "nothing"
    raise UajaxError(
        f"holds {held}, and no data that can be read; give CSV or Parquet tables, a MEDS or YAIB "
        "folder, arrays, or PhysioNet 2012 records",
        path=folder,
    )


FORMAT = Format(
    "table", lambda source: True, _read, joins=True, sharding=Sharding(Path, _id_column)
)
