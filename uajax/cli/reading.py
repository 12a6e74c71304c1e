"""The flags that say how to read data, and `uajax inspect`. Nothing heavy is imported here."""

import json
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from uajax.cli.topics import Headings
from uajax.errors import UajaxError, UajaxWarning

_FLAGS: dict[str, tuple[str, Any, str]] = {
    "labels": ("FILE", Path, "the label table; by default the labels in or beside DATA"),
    "task": ("NAME", str, "the label column, or several with commas; a MEDS or PhysioNet task"),
    "duration": ("COLUMN", str, "for a time to event, the column of each case's follow-up time"),
    "event": ("VALUE", str, "the label that is the event: the positive class, or the chief cause"),
    "censored": ("A,B", str, "the labels that mean censored; every other is a competing cause"),
    "entry": ("COLUMN", str, "for delayed entry, the time from which each case was at risk"),
    "landmark": ("T,T", str, "predict from these times, in the durations' unit; or from visits"),
    "origin": ("WHERE", str, "what times count from, if uajax asks: zero, first (row) or entry"),
    "allow_leak": ("A,B", str, "inputs that are known in time, though they look like leaks"),
    "static": ("FILE", Path, "a table with one row for each case or subject; may be repeated"),
    "dictionary": ("FILE", Path, "a table that gives codes a name and a unit; may be repeated"),
    "plan": ("FILE.json", Path, "read by this plan, which inspect --save-plan writes"),
    "columns": ("A,B", str, "the names of the columns, for a table that has no header"),
    "id_column": ("NAME", str, "the column that identifies a case"),
    "subject_column": ("NAME", str, "the column that says whom a case belongs to"),
    "time_column": ("NAME", str, "the column of times: numbers, durations or dates"),
    "variable_column": ("NAME", str, "in a long table, the column that says what was measured"),
    "value_column": ("NAME", str, "in a long table, the column of values"),
    "unit_column": ("NAME", str, "in a long table, the column of units"),
    "error_column": ("NAME", str, "in a long table, each value's known standard error"),
    "start_column": ("NAME", str, "the column that dates count from (each case's first row)"),
    "end_column": ("NAME", str, "the column that says when each stay ended"),
    "prediction_column": ("NAME", str, "the column of times after which nothing is used"),
    "time_unit": ("UNIT", str, "seconds, minutes, hours (the default), days and so on to years"),
    "decimal": ("MARK", str, "the decimal mark, . or , where the file does not show it"),
    "ignore": ("A,B", str, "columns or variables to leave out"),
    "keep": ("A,B", str, "the only variables to read, by code or by name"),
    "missing": ("A,B", str, "values that mean missing, such as -1 or pH=-1"),
    "rename": ("OLD=NEW", str, "give a variable another name, such as the one in training"),
    "convert": ("NAME=FACTOR", str, "multiply a variable, and add any offset: BUN=2.8, T=1.8+32"),
    "min_stay": ("HOURS", float, "leave out cases that are shorter"),
    "categorical": ("A,B", str, "columns or variables whose numbers are categories"),
    "max_gap": ("HOURS", float, "accept gaps this long within a case"),
}
_LISTS = ("columns", "ignore", "keep", "categorical", "missing", "rename", "convert")
_REPEATED = ("static", "dictionary", *_LISTS)
_SWITCHES = (
    ("--case-sensitive", "case_sensitive", True, "names that differ in letter case are different"),
    ("--ignore-case", "case_sensitive", False, "even codes that differ in letter case are one"),
    ("--day-first", "day_first", True, "01/02/2024 is in February"),
    ("--month-first", "day_first", False, "01/02/2024 is in January"),
    ("--per-step", "per_step", True, "the label column in DATA changes with time"),
    ("--per-case", "per_step", False, "labels are for whole cases, even if shaped [N, T]"),
)
_SWITCHED = dict.fromkeys(name for _, name, _, _ in _SWITCHES)


def add_reading_flags(groups: Headings) -> None:
    """Add the flags that `reading_options` passes on."""
    for name, (metavar, kind, text) in _FLAGS.items():
        flag, action = f"--{name.replace('_', '-')}", "append" if name in _REPEATED else "store"
        groups[name].add_argument(flag, action=action, type=kind, metavar=metavar, help=text)
    pairs = {name: groups[name].add_mutually_exclusive_group() for name in _SWITCHED}
    for flag, name, value, text in _SWITCHES:
        pairs[name].add_argument(flag, dest=name, action="store_const", const=value, help=text)


def reading_options(args: Namespace) -> dict[str, Any]:
    """The keyword arguments of `uajax.data.read` whose flags were given."""
    values = {name: getattr(args, name, None) for name in (*_FLAGS, *_SWITCHED)}
    values |= {name: ",".join(items) for name in _LISTS if (items := values[name])}
    return {name: value for name, value in values.items() if value is not None}


def files_read(args: Namespace) -> dict[str, list[Path]]:
    """The files of a command by their role, among them those that a plan names."""
    from uajax.data.plan_files import Files, completed, is_plan, load_plan

    files = Files(args.data, args.static or [], args.labels or True, args.dictionary or [])
    if plan := args.data[0] if is_plan(args.data[0]) else args.plan:
        files = completed(files, load_plan(plan)[1], plan)
    return files._asdict() | {"labels": [] if files.labels is True else [files.labels]}


def inspect_command(args: Namespace) -> None:
    """Print what was understood of `args.data`, and what was skipped."""
    from uajax.data import read
    from uajax.data.formats.physionet import NoOutcomesError
    from uajax.data.inspection import inspect, inspection_text
    from uajax.data.plan_files import save_plan

    if args.save_plan and args.save_plan.suffix.casefold() != ".json":
        raise UajaxError("is no name for a plan; end it with .json", path=args.save_plan)
    options = reading_options(args) | {"window": getattr(args, "window", None)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UajaxWarning)
        try:
            data = read(*args.data, **options)
        except NoOutcomesError:
            data = read(*args.data, labels=False, **options)
    skipped = dict.fromkeys(str(w.message) for w in caught if w.category is UajaxWarning)
    result = inspect(data) | {"skipped": list(skipped)}
    if args.save_plan:
        save_plan(args.save_plan, data.reading, files_read(args))
        print(f"Wrote the plan to {args.save_plan}", file=sys.stderr)
    print(json.dumps(result, indent=2) if args.json else inspection_text(result))
