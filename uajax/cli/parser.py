"""The commands and their flags. Nothing here imports JAX."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

import uajax
from uajax.cli.flags import SETTINGS, Help
from uajax.cli.values import devices, grid_axis, metric, parser_of
from uajax.runs.settings import DECIDING, PRESETS

# With --out, these are the ten flags that the commands which train list before all topics.
_FIRST = ("labels", "task", "static", "ignore", "keep", "window", "duration", "sensitivity", "seed")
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
    Help(inspect).add_reading_flags()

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
    recalibrate = _on_data(command("recalibrate", text), settings=DECIDING)
    recalibrate.epilog = "A flag for declining that is not given has its value in RUN."
    _out_flag(recalibrate, "RUN2", "the new run")
    recalibrate.add_argument("--overwrite", action="store_true", help="replace what RUN2 holds")

    predict = _on_data(command("predict", "write each prediction with its uncertainty"), rates=True)
    _out_flag(predict, "FILE.{csv,parquet}", "the table to write; Parquet is for meds-evaluation")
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
    _out_flag(explain, "FILE.{csv,html,png,txt}", "a table, a page, a picture or words")

    report = _on_data(command("report", "write one offline HTML page"))
    _out_flag(report, "FILE.html", "the page to write")
    report.add_argument("--no-cases", action="store_true", help="leave out patient-level values")
    for explaining in (explain, report):
        explaining.add_argument(
            "--label", metavar="NAME", help="the class, label or cause to explain"
        )
    return parser


def _out_flag(group: argparse._ActionsContainer, metavar: str, text: str) -> None:
    group.add_argument("--out", type=Path, required=True, metavar=metavar, help=text)


def _devices_flag(group: argparse._ActionsContainer) -> None:
    text = "split batch, samples or members over devices, such as batch=2,members=2"
    group.add_argument("--devices", type=devices, metavar="AXIS=N", help=text)


def _on_data(
    parser: argparse.ArgumentParser, *, rates: bool = False, settings: Collection[str] = ()
) -> argparse.ArgumentParser:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that train wrote")
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    parts = ("train", "validation", "test", "all")
    parser.add_argument("--part", choices=parts, help="of data that comes split (test)")
    if "samples" not in settings:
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
    flags = Help(parser)
    flags.add_reading_flags()
    flags.add_setting_flags(settings)
    return parser


def _train_flags(
    parser: argparse.ArgumentParser, out: str, *, validation: bool = True
) -> argparse.ArgumentParser:
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    flags = Help(parser, _FIRST)
    _out_flag(flags.main, out, "the folder to write")
    flags.add_reading_flags()
    flags.add_setting_flags(SETTINGS)
    text = "a named set of settings; paper is RETAIN as the paper trained it"
    flags.topics["the model"].add_argument("--preset", choices=list(PRESETS), help=text)
    running = flags.topics["running"]
    parser.set_defaults(validation=None)
    if validation:
        text = "your own validation set; repeat the flag for several tables"
        running.add_argument("--validation", type=Path, action="append", metavar="DATA", help=text)
    existing = running.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="finish an interrupted command")
    existing.add_argument("--overwrite", action="store_true", help=f"replace what {out} holds")
    _devices_flag(running)
    return parser
