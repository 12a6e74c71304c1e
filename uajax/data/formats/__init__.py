"""Telling formats apart, from names and first bytes."""

import re
import zipfile
from pathlib import Path
from typing import Any

from uajax.data.archive import head
from uajax.data.text import decode, fold
from uajax.errors import UajaxError

_RECORD_HEADER = {"time", "parameter", "value"}


def recognise(source: Any) -> str:
    """One of physionet, table, yaib, meds and arrays."""
    if not isinstance(source, Path):
        return _frame_format(source)
    if not source.exists():
        raise UajaxError("no such file or folder; check the path", path=source)
    if source.is_dir():
        return _folder_format(source)
    if source.suffix.casefold() in (".npz", ".npy"):
        return "arrays"
    if is_parquet(source):
        return _parquet_format(source)
    start = head(source)
    if start[257:262] == b"ustar" or {".tar", ".tgz"} & set(source.suffixes[-2:]):
        return "physionet"
    if start.startswith(b"PK") and source.suffix.casefold() == ".zip":
        return "table" if _is_one_table(source) else "physionet"
    return "physionet" if _is_record(start) or source.suffix.casefold() == ".zip" else "table"


def is_parquet(file: Path) -> bool:
    """Whether a file is named or begins as Parquet."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return file.suffix.casefold() == ".parquet" or stream.read(4) == b"PAR1"


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files anywhere in a folder, but for hidden ones."""
    return [
        file
        for file in sorted(folder.rglob("*.parquet"))
        if file.is_file() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    ]


def yaib_table(folder: Path, name: str) -> Path | None:
    """The file of one of YAIB's three tables."""
    files = (folder / f"{name}{suffix}" for suffix in (".parquet", ".csv", ".csv.gz"))
    return next((file for file in files if file.exists()), None)


def _folder_format(folder: Path) -> str:
    if yaib_table(folder, "dyn"):
        return "yaib"
    if parquet_files(folder / "data"):
        return "meds"
    if any(folder.glob("*.npy")):
        return "arrays"
    if any(folder.glob("*.txt")):
        return "physionet"
    if not (shards := parquet_files(folder)):
        tables = [file for file in sorted(folder.glob("[!.]*.[ct]sv*")) if file.is_file()]
        if tables and not any(_is_record(head(file)) for file in tables[:10]):
            raise UajaxError(
                f"is a folder of tables; name those with measurements, such as {tables[0]}, and "
                "give the others with --static and --labels",
                path=folder,
            )
        return "physionet"
    if cohorts := [file.parent for file in shards if file.name == "dyn.parquet"]:
        raise UajaxError(f"holds YAIB cohorts; name one, such as {cohorts[0]}", path=folder)
    if any("=" in file.parent.name for file in shards if file.parent != folder):
        raise UajaxError("keeps a column in its folders' names; write one file", path=folder)
    return _parquet_format(shards[0])


def _parquet_format(file: Path) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return _frame_format(pq.read_schema(file).empty_table())
    except (OSError, pa.ArrowException):
        return "table"  # whose reader reports the damage


def _frame_format(frame: Any) -> str:
    names = set(map(str, getattr(frame, "column_names", getattr(frame, "columns", ()))))
    core = {"subject_id", "time", "code"}
    if not core <= names or not (names <= {*core, "text_value"} or "numeric_value" in names):
        return "table"
    kind = str(getattr(frame["time"], "type", getattr(frame["time"], "dtype", "")))
    return "meds" if kind.casefold().startswith(("timestamp", "datetime")) else "table"


def _is_record(start: bytes) -> bool:
    text = decode(start)
    for line in text.split("\n", 50)[:50]:
        cells = {fold(cell) for cell in re.split(r"[,;\t| ]", line)} - {""}
        if cells == _RECORD_HEADER:
            return True
    return bool(re.search(r"(?im)^\W*0+:00\W+RecordID\b", text))


def _is_one_table(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as packed:
            entries = [entry for entry in packed.infolist() if not entry.is_dir()]
            with packed.open(entries[0]) as stream:
                return len(entries) == 1 and not _is_record(stream.read(4096))
    except Exception:  # the reader reports whatever is wrong with it
        return False
