"""Where a command may write a file: never over its inputs, a run's files, or past a lock."""

from argparse import Namespace
from itertools import chain
from pathlib import Path

from uajax._runtime.locks import LOCK, check_unlocked
from uajax.cli.reading import files_read
from uajax.data.formats.physionet import is_outcomes
from uajax.errors import UajaxError
from uajax.runs.folder import MANIFEST, STUDY, SWEEP, UNFINISHED

_RESULTS = (".csv", ".parquet", ".html", ".png")  # which a run's folder holds only as guests


def check_output(out: Path, args: Namespace) -> None:
    """For the one file that a command writes."""
    check_not_input(out, args)
    check_no_runs_file(out)


def check_not_input(out: Path, args: Namespace) -> None:
    """Refuse a file that the command reads, or one in a folder that it reads."""
    real = out.resolve()
    inputs = [*filter(None, [args.plan]), *args.data, *chain(*files_read(args).values())]
    inputs += [path.parent for path in inputs if path.parent.is_file()]  # a sheet's workbook
    # By identity, not by name, since some file systems ignore letter case.
    places = [place for place in (real, *real.parents) if place.exists()]
    if any(place.samefile(path) for path in inputs if path.exists() for place in places):
        raise UajaxError("is among this command's inputs; give --out another place", path=out)


def check_no_runs_file(out: Path) -> None:
    """Refuse a file of a run, a sweep or a cross-validation, and a folder that is locked."""
    real = out.resolve()
    folder, name, suffix = real.parent, real.name.casefold(), real.suffix.casefold()
    if out.is_dir():
        raise UajaxError("is a folder; give a file name", path=out)
    if name in (MANIFEST, UNFINISHED, LOCK) or suffix == ".npz" or is_outcomes(name):
        raise UajaxError("is named like a run's or a set's file; give another name", path=out)
    owned = [real] if (folder / MANIFEST).exists() and suffix not in _RESULTS else []
    for study, runs in ((STUDY, "fold-*"), (SWEEP, "member-*")):
        owned += study.files(folder) if any(folder.glob(f"{runs}/{MANIFEST}")) else []
    if real.exists() and any(map(real.samefile, owned)):
        raise UajaxError("belongs to the run in its folder; give another name", path=out)
    check_unlocked(folder)
