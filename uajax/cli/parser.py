"""The commands and their flags. Nothing here imports JAX."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import uajax
from uajax.cli.reading import add_reading_flags
from uajax.cli.topics import FIRST, Headings, headings
from uajax.cli.values import devices, grid_axis, metric, parser_of
from uajax.runs.outcomes import OUTCOMES
from uajax.runs.settings import DECIDING, PRESETS, SCORES, Settings

_KINDS = "ua, ua+, independent, bernoulli, multinomial, deterministic or mc-dropout"
_DATA = "a table, arrays, or a PhysioNet 2012, YAIB or MEDS folder; see docs/data.md"
_USAGES = {
    "demo": "[options]",
    "inspect": "DATA... [options]",
    "train": "DATA... --out RUN [options]",
    "sweep": "DATA... --out DIR --grid NAME=V1,V2 ... [options]",
    "crossval": "DATA... --out DIR [options]",
    "recalibrate": "RUN DATA... --out RUN2 [options]",
    "predict": "RUN DATA... --out FILE [options]",
    "evaluate": "RUN DATA... [options]",
    "explain": "RUN DATA... [--id ID] --out FILE [options]",
    "report": "RUN DATA... --out FILE.html [options]",
}

# The flags of `train` and `sweep` that set the `Settings` field of their name.
SETTINGS: dict[str, tuple[str, str]] = {
    "model": ("NAME", "events (the default model, which auto means), retain or transformer"),
    "outcome": ("KIND", ", ".join(["auto", *OUTCOMES])),
    "attention": ("KIND", _KINDS),
    "posterior": ("NAME", "of the default model's weights: laplace, dropout or ensemble"),
    "pooling": ("KIND", "the default model's heads: fixed, learnt, or one plain mean"),
    "rises": ("A,B", "inputs whose higher values can only raise the risk or the number"),
    "falls": ("A,B", "inputs whose higher values can only lower it"),
    "embedding_size": ("N", "size of a step's embedding"),
    "hidden_size": ("N", "size of each LSTM, or the transformer's width"),
    "layers": ("N", "the transformer's blocks"),
    "heads": ("N", "the transformer's attention heads"),
    "horizon": ("T,T", "for a time to event, the times by which the risk is stated"),
    "window": ("HOURS", "how much of each case to use; by default all of 99%% of the cases"),
    "step_hours": ("HOURS", "with timed labels, the time between steps; by default theirs"),
    "max_variables": ("N", "keep the variables that the most cases have"),
    "steps": ("N", "steps that the window is cut into, for explanations and for RETAIN"),
    "channels": ("A,B", "what describes a variable in a step; see docs/retain.md"),
    "ensemble": ("K", "members, each validated on its own fold"),
    "seed": ("N", "seeds the splits, the weights and all noise"),
    "epochs": ("N", "the most epochs"),
    "patience": ("N", "stop after this many epochs without a better validation loss"),
    "batch_size": ("N", "cases in a step"),
    "learning_rate": ("X", "Adam's learning rate"),
    "penalty": ("X", "a factor on the prior's precision; for RETAIN, lambda"),
    "dropout": ("X", "the dropout rate"),
    "bound": ("NAME", "the objective: elbo or multi-sample"),
    "train_samples": ("K", "samples of each case in a training step"),
    "samples": ("S", "weight draws that the run's predictions make"),
    "calibrate": ("", "fit a temperature on the validation cases"),
    "score": ("NAME", f"what to decline by: {', '.join(SCORES)}"),
    "coverage": ("C", "answer this share of cases (0.8 if no bound is given)"),
    "sensitivity": ("S", "raise an alert at the risk that finds this share of positives"),
    "alert_rate": ("R", "raise an alert for this share of predictions"),
    "threshold": ("P", "raise an alert at this risk"),
    "max_risk": ("R", "bound the error among answered cases"),
    "max_missed": ("R", "bound the share of all positives that are answered 0"),
    "delta": ("D", "the chance that a bound fails"),
    "conformal": ("ALPHA", "give sets that miss the true class at most this often"),
    "conformal_by_class": ("", "hold the conformal level within each class"),
    "holdout": ("SHARE", "subjects kept aside when a bound or sets are asked for"),
}


def build_parser() -> argparse.ArgumentParser:
    """The parser of `uajax`."""
    parser = argparse.ArgumentParser(
        prog="uajax",
        description="Uncertainty-aware attention for clinical time series. A research tool.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"uajax {uajax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        usage = f"%(prog)s {_USAGES[name]}"
        return commands.add_parser(
            name, help=summary, description=summary, usage=usage, allow_abbrev=False
        )

    demo = command("demo", "train, evaluate, explain and report on a simulated cohort")
    demo.add_argument("--out", type=Path, default=Path("uajax-demo"), metavar="DIR")
    demo.add_argument("--overwrite", action="store_true", help="replace an earlier demo in DIR")

    inspect = command("inspect", "say what is understood of the data, and what is skipped")
    inspect.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument("--window", type=float, metavar="HOURS", help="as for train")
    text = "write the plan of reading, to edit and give as DATA or with --plan"
    inspect.add_argument("--save-plan", type=Path, metavar="FILE.json", help=text)
    add_reading_flags(headings(inspect))

    _train_flags(command("train", "train a model and save it as a run"), "RUN")

    sweep = _train_flags(command("sweep", "train a grid of models, and compare them"), "DIR")
    text = "values of a setting, such as penalty=0.5,2 or seed=0,1,2"
    axes: dict[str, Any] = {"type": grid_axis, "nargs": "+", "action": "extend", "default": []}
    sweep.add_argument("--grid", metavar="NAME=V1,V2", help=text, **axes)
    text = "cases on which each member is scored too; repeat the flag for several tables"
    sweep.add_argument("--test", type=Path, action="append", metavar="DATA", help=text)
    text = "a further column: one of evaluate's metrics, or your own as MODULE:FUNCTION"
    sweep.add_argument("--metric", type=metric, action="append", default=[], help=text)
    sweep.add_argument(
        "--folds", type=int, default=1, metavar="K", help="cross-validate, by subject"
    )

    text = "predict one cohort out of fold, and write its tables and report"
    crossval = _train_flags(command("crossval", text), "DIR", validation=False)
    crossval.add_argument("--folds", type=int, default=5, metavar="K", help="by subject (5)")
    text = "compare with a regression on summary features, and with LightGBM if it is installed"
    crossval.add_argument("--baseline", action="store_true", help=text)

    text = "fit a run's level, slope, rule and sets to another site's labelled cases"
    recalibrate = _on_data(command("recalibrate", text), draws=False)
    recalibrate.add_argument("--out", type=Path, required=True, metavar="RUN2", help="the new run")
    recalibrate.add_argument("--overwrite", action="store_true", help="replace what RUN2 holds")
    declining = recalibrate.add_argument_group("declining, by default as in RUN")
    _setting_flags(dict.fromkeys(DECIDING, declining), DECIDING)

    predict = _on_data(command("predict", "write each prediction with its uncertainty"), rates=True)
    predict.add_argument("--out", type=Path, required=True, metavar="FILE.{csv,parquet}")
    predict.add_argument("--sigma", action="store_true", help="add the attention's mean sigma")
    predict.add_argument("--with-labels", action="store_true", help="add each case's true label")
    text = "add the Monte-Carlo standard error, and the samples that would bring it to this"
    predict.add_argument("--precision", type=float, metavar="X", help=text)

    evaluate = _on_data(command("evaluate", "score a run, with intervals"), rates=True)
    evaluate.add_argument("--json", action="store_true", help="print JSON")

    explain = _on_data(command("explain", "show which inputs drove a prediction, and how surely"))
    explain.add_argument("--id", help="the case; without it, importance over all cases")
    explain.add_argument("--time", type=float, metavar="HOUR", help="of a per-step prediction")
    text = "the rows of a table (step); without --id, value gives what was learnt of each input"
    text += "; for a time to event, ratio gives hazard ratios, and visit one subject's course"
    choices = ("group", "step", "measurement", "value", "ratio", "visit")
    explain.add_argument("--by", choices=choices, default="step", help=text)
    explain.add_argument("--out", type=Path, required=True, metavar="FILE.{csv,html,png,txt}")

    report = _on_data(command("report", "write one offline HTML page"))
    report.add_argument("--out", type=Path, required=True, metavar="FILE.html")
    report.add_argument("--no-cases", action="store_true", help="leave out patient-level values")
    for own in (explain, report):
        own.add_argument("--label", metavar="NAME", help="the class, label or cause to explain")
    return parser


def _devices_flag(group: argparse._ActionsContainer) -> None:
    text = "split batch, samples or members over devices, such as batch=2,members=2"
    group.add_argument("--devices", type=devices, metavar="AXIS=N", help=text)


def _on_data(
    parser: argparse.ArgumentParser, *, rates: bool = False, draws: bool = True
) -> argparse.ArgumentParser:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that train wrote")
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    parts = ("train", "validation", "test", "all")
    parser.add_argument("--part", choices=parts, help="of data that comes split (test)")
    if draws:
        parser.add_argument("--samples", type=int, metavar="S", help="weight draws (the run's own)")
        parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the draws (0)")
    text = "for a time to event, the times by which the risk is stated (the run's own)"
    parser.add_argument("--horizon", type=parser_of("horizon"), metavar="T,T", help=text)
    text = "variables whose values really are unlike those of training, and in the right unit"
    parser.add_argument("--accept-shift", action="append", metavar="A,B", help=text)
    if rates:
        parser.add_argument("--dropout", type=float, metavar="X", help="in place of the run's rate")
        parser.add_argument("--noise-scale", type=float, metavar="X", help="multiplies sigma")
    _devices_flag(parser)
    add_reading_flags(headings(parser))
    return parser


def _train_flags(
    parser: argparse.ArgumentParser, out: str, *, validation: bool = True
) -> argparse.ArgumentParser:
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    groups = headings(parser, FIRST)
    text = "the folder to write"
    groups["out"].add_argument("--out", type=Path, required=True, metavar=out, help=text)
    parser.set_defaults(validation=None)
    if validation:
        text = "your own validation set; repeat the flag for several tables"
        groups["validation"].add_argument(
            "--validation", type=Path, action="append", metavar="DATA", help=text
        )
    text = "a named set of settings; paper is RETAIN as the paper trained it"
    groups["preset"].add_argument("--preset", choices=list(PRESETS), help=text)
    existing = groups["resume"].add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="finish an interrupted command")
    existing.add_argument("--overwrite", action="store_true", help=f"replace what {out} holds")
    _devices_flag(groups["devices"])
    add_reading_flags(groups)
    _setting_flags(groups, SETTINGS)
    return parser


def _setting_flags(groups: Headings, names: Iterable[str]) -> None:
    for name in names:
        (metavar, text), default = SETTINGS[name], getattr(Settings, name)
        options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if not isinstance(default, bool):
            options = {"type": parser_of(name), "metavar": metavar}
            text += "" if default is None else f" ({default})"
        groups[name].add_argument(f"--{name.replace('_', '-')}", help=text, **options)
