"""The flags that several commands share, under the headings that `--help` gives them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ArgumentGroup
from collections.abc import Collection
from pathlib import Path
from typing import Any

from uajax.cli.values import parser_of
from uajax.runs.outcomes import OUTCOMES
from uajax.runs.settings import SCORES, Settings

# Each heading's flags, by name: what stands for the value, and the help.
Topics = dict[str, dict[str, tuple[str, str]]]

# These are the options of `uajax.data.read`.
_OF_READING: Topics = {
    "tables and labels": {
        "labels": ("FILE", "the label table; by default the labels in or beside DATA"),
        "task": ("NAME", "the label column, or several with commas; a MEDS or PhysioNet task"),
        "event": ("VALUE", "the label that is the event: the positive class, or the chief cause"),
        "static": ("FILE", "a table with one row for each case or subject; may be repeated"),
        "dictionary": ("FILE", "a table that gives codes a name and a unit; may be repeated"),
        "plan": ("FILE.json", "read by this plan, which inspect --save-plan writes"),
    },
    "choosing inputs and cases": {
        "ignore": ("A,B", "columns or variables to leave out"),
        "keep": ("A,B", "the only variables to read, by code or by name"),
        "allow_leak": ("A,B", "inputs that are known in time, though they look like leaks"),
        "min_stay": ("HOURS", "leave out cases that are shorter"),
    },
    "columns, if they are not found by name": {
        "columns": ("A,B", "the names of the columns, for a table that has no header"),
        "id_column": ("NAME", "the column that identifies a case"),
        "subject_column": ("NAME", "the column that says whom a case belongs to"),
        "time_column": ("NAME", "the column of times: numbers, durations or dates"),
        "variable_column": ("NAME", "in a long table, the column that says what was measured"),
        "value_column": ("NAME", "in a long table, the column of values"),
        "unit_column": ("NAME", "in a long table, the column of units"),
        "error_column": ("NAME", "in a long table, each value's known standard error"),
        "start_column": ("NAME", "the column that dates count from (each case's first row)"),
        "end_column": ("NAME", "the column that says when each stay ended"),
        "prediction_column": ("NAME", "the column of times after which nothing is used"),
    },
    "times and values": {
        "time_unit": ("UNIT", "seconds, minutes, hours (the default), days and so on to years"),
        "max_gap": ("HOURS", "accept gaps this long within a case"),
        "decimal": ("MARK", "the decimal mark, . or , where the file does not show it"),
        "missing": ("A,B", "values that mean missing, such as -1 or pH=-1"),
        "categorical": ("A,B", "columns or variables whose numbers are categories"),
        "rename": ("OLD=NEW", "give a variable another name, such as the one in training"),
        "convert": ("NAME=FACTOR", "multiply a variable, and add any offset: BUN=2.8, T=1.8+32"),
    },
    "a time to an event": {
        "duration": ("COLUMN", "for a time to event, the column of each case's follow-up time"),
        "censored": ("A,B", "the labels that mean censored; every other is a competing cause"),
        "entry": ("COLUMN", "for delayed entry, the time from which each case was at risk"),
        "landmark": ("T,T", "predict from these times, in the durations' unit; or from visits"),
        "origin": ("WHERE", "what times count from, if uajax asks: zero, first (row) or entry"),
    },
}
# Options of reading that one flag makes true and another false.
_SWITCHES = {
    ("per_step", "tables and labels"): {
        "--per-step": "the label column in DATA changes with time",
        "--per-case": "labels are for whole cases, even if shaped [N, T]",
    },
    ("day_first", "times and values"): {
        "--day-first": "01/02/2024 is in February",
        "--month-first": "01/02/2024 is in January",
    },
    ("case_sensitive", "times and values"): {
        "--case-sensitive": "names that differ in letter case are different",
        "--ignore-case": "even codes that differ in letter case are one",
    },
}
_LISTS = ("columns", "ignore", "keep", "allow_leak", "categorical", "missing", "rename", "convert")
_TYPES = {"FILE": Path, "FILE.json": Path, "HOURS": float}

# These are the fields of `Settings`.
_OF_SETTINGS: Topics = {
    "tables and labels": {"outcome": ("KIND", ", ".join(["auto", *OUTCOMES]))},
    "choosing inputs and cases": {
        "window": ("HOURS", "how much of each case to use; by default all of 99%% of the cases"),
        "max_variables": ("N", "keep the variables that the most cases have"),
    },
    "a time to an event": {"horizon": ("T,T", "the times by which the risk is stated")},
    "alerts and declining": {
        "sensitivity": ("S", "raise an alert at the risk that finds this share of positives"),
        "alert_rate": ("R", "raise an alert for this share of predictions"),
        "threshold": ("P", "raise an alert at this risk"),
        "coverage": ("C", "answer this share of cases (0.8 if no bound is given)"),
        "score": ("NAME", f"what to decline by: {', '.join(SCORES)}"),
        "samples": ("S", "weight draws that the run's predictions make"),
        "calibrate": ("", "fit a temperature on the validation cases"),
    },
    "guarantees": {
        "max_risk": ("R", "bound the error among answered cases"),
        "max_missed": ("R", "bound the share of all positives that are answered 0"),
        "delta": ("D", "the chance that a bound fails"),
        "conformal": ("ALPHA", "give sets that miss the true class at most this often"),
        "conformal_by_class": ("", "hold the conformal level within each class"),
        "holdout": ("SHARE", "subjects kept aside when a bound or sets are asked for"),
    },
    "the model": {
        "model": ("NAME", "events (the default model, which auto means), retain or transformer"),
        "attention": (
            "KIND",
            "ua, ua+, independent, bernoulli, multinomial, deterministic or mc-dropout",
        ),
        "posterior": ("NAME", "of the default model's weights: laplace, dropout or ensemble"),
        "pooling": ("KIND", "the default model's heads: fixed, learnt, or one plain mean"),
        "rises": ("A,B", "inputs whose higher values can only raise the risk or the number"),
        "falls": ("A,B", "inputs whose higher values can only lower it"),
        "penalty": ("X", "a factor on the prior's precision; for RETAIN, lambda"),
        "ensemble": ("K", "members, each validated on its own fold"),
        "steps": ("N", "steps that the window is cut into, for explanations and for RETAIN"),
        "step_hours": ("HOURS", "with timed labels, the time between steps; by default theirs"),
    },
    "running": {"seed": ("N", "seeds the splits, the weights and all noise")},
    "gradient steps, which the default model does not need": {
        "epochs": ("N", "the most epochs"),
        "patience": ("N", "stop after this many epochs without a better validation loss"),
        "batch_size": ("N", "cases in a step"),
        "learning_rate": ("X", "Adam's learning rate"),
        "dropout": ("X", "the dropout rate"),
        "bound": ("NAME", "the objective: elbo or multi-sample"),
        "train_samples": ("K", "samples of each case in a training step"),
    },
    "RETAIN and the transformer": {
        "embedding_size": ("N", "size of a step's embedding"),
        "hidden_size": ("N", "size of each LSTM, or the transformer's width"),
        "layers": ("N", "the transformer's blocks"),
        "heads": ("N", "the transformer's attention heads"),
        "channels": ("A,B", "what describes a variable in a step; see docs/retain.md"),
    },
}
SETTINGS = [name for flags in _OF_SETTINGS.values() for name in flags]


class Help:
    """Adds flags to a command, each under its topic unless it is among those that come `first`.

    `--help` leaves out the headings that stay empty.
    """

    def __init__(self, parser: ArgumentParser, first: Collection[str] = ()) -> None:
        self._first, self.main = first, parser.add_argument_group("the flags that most people need")
        self.topics = {
            title: parser.add_argument_group(title) for title in _OF_READING | _OF_SETTINGS
        }

    def _group(self, name: str, topic: str) -> _ArgumentGroup:
        return self.main if name in self._first else self.topics[topic]

    def add_reading_flags(self) -> None:
        """Those that `reading_options` passes on."""
        for topic, flags in _OF_READING.items():
            for name, (metavar, text) in flags.items():
                action = "append" if name in ("static", "dictionary", *_LISTS) else "store"
                self._group(name, topic).add_argument(
                    _flag(name),
                    action=action,
                    type=_TYPES.get(metavar, str),
                    metavar=metavar,
                    help=text,
                )
        for (name, topic), pair in _SWITCHES.items():
            either = self.topics[topic].add_mutually_exclusive_group()
            for (flag, text), value in zip(pair.items(), (True, False), strict=True):
                either.add_argument(flag, dest=name, action="store_const", const=value, help=text)

    def add_setting_flags(self, names: Collection[str]) -> None:
        """Those of these settings."""
        for topic, flags in _OF_SETTINGS.items():
            for name in (name for name in flags if name in names):
                (metavar, text), default = flags[name], getattr(Settings, name)
                group = self._group(name, topic)
                if isinstance(default, bool):
                    group.add_argument(_flag(name), action=BooleanOptionalAction, help=text)
                else:
                    text += "" if default is None else f" ({default})"
                    group.add_argument(
                        _flag(name), type=parser_of(name), metavar=metavar, help=text
                    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def reading_options(args: Namespace) -> dict[str, Any]:
    """The keyword arguments of `uajax.data.read` whose flags were given."""
    names = [name for flags in _OF_READING.values() for name in flags]
    options = given(args, [*names, *(name for name, _ in _SWITCHES), "window"])
    return options | {name: ",".join(options[name]) for name in _LISTS if name in options}


def given(args: Namespace, names: Collection[str]) -> dict[str, Any]:
    """The values of those of these flags that the command has, and that are set."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}
