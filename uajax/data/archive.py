"""The files of a folder or an archive, read into memory. Nothing is unpacked to disk."""

import bz2
import glob
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from uajax.errors import UajaxError, name_some, warn

_MAX_BYTES = 2**30
_MOST_SWELLING, _SWOLLEN_BYTES = 50, 2**28
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ARCHIVES = {".tar", ".tgz", ".zip"}
_ZIP = (b"PK\3\4", b"PK\5\6")
_HIDDEN = re.compile(r"(?:^|[/\\])(\.(?!\.?[/\\])|_[^/\\=]*([/\\]|\.parquet$))")
_TABLE = re.compile(r"(?i)(?!readme|license|sha256sums).*\.(txt|[cpt]sv)")
_DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


def check_exists(path: Path) -> None:
    """Refuse a path that leads nowhere."""
    if not path.exists():
        raise UajaxError("no such file or folder; check the path", path=path)


def read_files(path: Path) -> dict[str, bytes]:
    """The content of each file in a folder, a tar or zip archive, or of one plain file.

    Keys are paths as a message should show them.
    """
    check_exists(path)
    if path.is_dir():
        entries = sorted(path.rglob("*"))
        files = [entry for entry in entries if entry.is_file()]
        if links := [entry for entry in entries if entry.is_symlink() and not entry.is_file()]:
            warn(f"passed over {len(links)} links to a folder or to nothing ({name_some(links)})")
        _check_size(sum(file.stat().st_size for file in files), path)
        return {str(file): file.read_bytes() for file in files}
    _check_size(path.stat().st_size, path)
    with _opened(path) as (packed, stream):
        raw = packed.read() if stream is packed else stream.read(_MAX_BYTES + 1)
    _check_size(len(raw), path)
    with _reporting_damage(path):
        return _unpack(raw, path)


def read_file(path: Path) -> bytes:
    """The content of one plain, compressed or zipped file, of any size."""
    check_exists(path)
    if not _ARCHIVES & {suffix.casefold() for suffix in path.suffixes[-2:]}:
        return _whole(path)
    first, *others = read_files(path).values() or [b""]
    if others:
        raise UajaxError("holds several files; unpack it and name the table", path=path)
    return first


def _whole(path: Path) -> bytes:
    """Refuses as soon as a file swells far beyond what tables do, before it can fill the memory."""
    with _opened(path) as (packed, stream):
        if stream is packed:
            return packed.read()
        content = io.BytesIO()
        while block := stream.read(2**24):
            content.write(block)
            if content.tell() > max(_SWOLLEN_BYTES, _MOST_SWELLING * packed.tell()):
                raise UajaxError(
                    f"unpacks to more than {_MOST_SWELLING} times its size, and may not fit in "
                    "memory; if it is the right file, unpack it first",
                    path=path,
                )
        return content.getvalue()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """A file, and its content decompressed."""
    with path.open("rb") as file:
        magic = file.peek(6)
        decompress = next(
            (d for start, d in _DECOMPRESSORS.items() if magic.startswith(start)), None
        )
        if decompress is None:
            yield file, file
            return
        with _reporting_damage(path), decompress(file) as stream:
            yield file, stream


def head(path: Path, size: int = 2**14) -> bytes:
    """The first bytes of a file, decompressed."""
    with _opened(path) as (_, stream):
        return stream.read(size)


def table_files(files: Mapping[str, bytes], path: Path) -> dict[str, bytes]:
    """Those files of a folder or an archive that are named as tables. Warns of the others."""
    if list(files) == [str(path)]:
        return dict(files)
    skip = len(f"{path}/") if path.parts else 0
    tables = {name: raw for name, raw in files.items() if _is_table(name[skip:])}
    if others := [name for name in files if name not in tables and not _is_hidden(name[skip:])]:
        warn(f"passed over {len(others)} files that are not records ({name_some(others)})")
    return tables


def first_tables(path: Path, count: int = 10, size: int = 2**14) -> list[bytes]:
    """How the first few tables of a folder or an archive begin, or how a plain file does."""
    if path.is_dir():
        files = (f for f in sorted(path.rglob("*")) if _is_table(str(f.relative_to(path))))
        return [head(file, size) for file in islice(filter(Path.is_file, files), count)]
    start = head(path, size)
    with _reporting_damage(path):
        if start.startswith(_ZIP):
            with zipfile.ZipFile(path) as packed:
                names = islice(filter(_is_table, packed.namelist()), count)
                return [packed.open(name).read(size) for name in names]
        if not _is_tar(start, path):
            return [start]
        with tarfile.open(path) as archive:
            members = (m for m in islice(archive, 100 * count) if _is_table(m.name))
            streams = map(
                archive.extractfile, islice(filter(tarfile.TarInfo.isfile, members), count)
            )
            return [stream.read(size) for stream in streams if stream]


def is_archive(file: Path) -> bool:
    """Whether a file begins as a zip or a tar archive."""
    start = head(file, 512)
    return start.startswith(_ZIP) or start[257:262] == b"ustar"


def is_parquet(file: Path) -> bool:
    """Whether a file is named or begins as Parquet."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return file.suffix.casefold() == ".parquet" or stream.read(4) == b"PAR1"


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files anywhere in a folder, or behind its links, but for hidden ones."""
    names = glob.glob("**/*.parquet", root_dir=folder, recursive=True)
    files = sorted((folder / name for name in names if not _is_hidden(name)), reverse=True)
    return sorted({file.resolve(): file for file in files if file.is_file()}.values())


def _is_hidden(name: str) -> bool:
    """Editors and file managers leave files that begin with a dot. Arrow and Spark also pass over
    what begins with an underscore, such as a writer's `_temporary` folder."""
    return bool(_HIDDEN.search(name))


def _is_table(name: str) -> bool:
    base = name.replace("\\", "/").rpartition("/")[2]
    return bool(_TABLE.fullmatch(base)) and not _is_hidden(name)


def _is_tar(start: bytes, path: Path) -> bool:
    if start[257:262] != b"ustar" and _ARCHIVES & set(path.suffixes[-2:]):
        raise EOFError("it does not begin as one")
    return start[257:262] == b"ustar"


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, zlib.error) as error:
        raise UajaxError(
            f"the archive is truncated or damaged ({error}); download or pack it again", path=path
        ) from error


def _unpack(raw: bytes, path: Path) -> dict[str, bytes]:
    if raw.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(raw)) as packed:
            entries = [entry for entry in packed.infolist() if not entry.is_dir()]
            _check_size(sum(entry.file_size for entry in entries), path)
            return _by_name([(entry.filename, packed.read(entry)) for entry in entries], path)
    if not _is_tar(raw, path):
        return {str(path): raw}
    with tarfile.open(fileobj=io.BytesIO(raw), mode="r:") as archive:
        members = [member for member in archive if not member.isdir()]
        # tarfile takes a cut or damaged header for the end, and would lose the rest in silence.
        if raw[archive.offset : archive.offset + 1024] != bytes(1024):
            raise EOFError("it has no end mark")
    return _by_name([(m.name, raw[m.offset_data : m.offset_data + m.size]) for m in members], path)


def _by_name(members: list[tuple[str, bytes]], path: Path) -> dict[str, bytes]:
    files = {f"{path}/{name}": content for name, content in members}
    if len(files) < len(members):
        raise UajaxError("the archive holds two files of one name; pack it again", path=path)
    return files


def _check_size(size: int, path: Path) -> None:
    if size > _MAX_BYTES:
        raise UajaxError(
            f"holds more than {_MAX_BYTES / 2**30:g} GiB unpacked; give the records alone, "
            "or split them into several parts",
            path=path,
        )
