"""The commands and their flags. Nothing here imports JAX."""

import argparse
from pathlib import Path
from typing import Any

import uajax
from uajax.settings import SCORES, Settings

_KINDS = "ua, ua+, independent, bernoulli, multinomial, deterministic or mc-dropout"
_DATA = "a PhysioNet 2012 archive, folder or record"

# The flags of `train` that set the `Settings` field of their name.
SETTINGS: dict[str, dict[str, tuple[str, str]]] = {
    "model": {
        "attention": ("KIND", _KINDS),
        "embedding_size": ("N", "size of a step's embedding"),
        "hidden_size": ("N", "size of each LSTM"),
        "steps": ("N", "time steps that the observation window is cut into"),
        "channels": ("A,B", "what describes a variable in a step; see docs/data.md"),
        "ensemble": ("K", "members, each validated on its own fold"),
    },
    "training": {
        "seed": ("N", "seeds the splits, the weights and all noise"),
        "epochs": ("N", "the most epochs"),
        "patience": ("N", "stop after this many epochs without a better validation loss"),
        "batch_size": ("N", "cases in a step"),
        "learning_rate": ("X", "Adam's learning rate"),
        "penalty": ("X", "the weight penalty, lambda"),
        "dropout": ("X", "the dropout rate"),
        "bound": ("NAME", "the objective: elbo or multi-sample"),
        "train_samples": ("K", "samples of each case in a training step"),
    },
    "calibration and declining": {
        "samples": ("S", "weight draws that the run's predictions make"),
        "calibrate": ("", "fit a temperature on the validation cases"),
        "score": ("NAME", f"what to decline by: {', '.join(SCORES)}"),
        "coverage": ("C", "answer this share of cases (0.8 if no bound is given)"),
        "max_risk": ("R", "bound the error among answered cases"),
        "max_missed": ("R", "bound the share of all positives that are answered 0"),
        "delta": ("D", "the chance that a bound fails"),
        "conformal": ("ALPHA", "give sets that miss the true class at most this often"),
        "conformal_by_class": ("", "hold the conformal level within each class"),
        "holdout": ("SHARE", "subjects kept aside when a bound or sets are asked for"),
    },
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
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    demo = command("demo", "train, evaluate, explain and report on a simulated cohort")
    demo.add_argument("--out", type=Path, default=Path("uajax-demo"), metavar="DIR")
    demo.add_argument("--overwrite", action="store_true", help="replace an earlier demo in DIR")

    _train_flags(command("train", "train a model and save it as a run"))

    predict = _on_data(command("predict", "write each case's probability and uncertainty"))
    predict.add_argument("--out", type=Path, required=True, metavar="FILE.csv")
    predict.add_argument("--sigma", action="store_true", help="add the attention's mean sigma")

    evaluate = _on_data(command("evaluate", "score a run, with intervals"), labels=True)
    evaluate.add_argument("--json", action="store_true", help="print JSON")

    explain = _on_data(command("explain", "show which inputs drove a prediction, and how surely"))
    explain.add_argument("--id", help="the case; without it, importance over all cases")
    explain.add_argument("--out", type=Path, required=True, metavar="FILE.{csv,html,png}")

    report = _on_data(command("report", "write one offline HTML page"), labels=True)
    report.add_argument("--out", type=Path, required=True, metavar="FILE.html")
    report.add_argument("--no-cases", action="store_true", help="leave out patient-level values")
    return parser


def _labels_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="the outcomes; by default found beside DATA"
    )


def _on_data(parser: argparse.ArgumentParser, *, labels: bool = False) -> argparse.ArgumentParser:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that train wrote")
    parser.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    if labels:
        _labels_flag(parser)
    parser.add_argument("--samples", type=int, metavar="S", help="weight draws (the run's own)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the draws (0)")
    return parser


def _train_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
    parser.add_argument("--task", help="mortality (the default), short-stay, cardiac or surgery")
    _labels_flag(parser)
    parser.add_argument("--validation", type=Path, metavar="DATA", help="your own validation set")
    parser.add_argument("--preset", choices=("default", "paper"), help="the starting settings")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on from the last epoch in RUN")
    existing.add_argument("--overwrite", action="store_true", help="replace the run in RUN")
    for title, flags in SETTINGS.items():
        group = parser.add_argument_group(title)
        for name, (metavar, text) in flags.items():
            default = getattr(Settings, name)
            options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
            if isinstance(default, tuple):
                options = {"type": lambda text: text.replace(",", " ").split(), "metavar": metavar}
            elif not isinstance(default, bool):
                options = {"type": float if default is None else type(default), "metavar": metavar}
                text += "" if default is None else f" ({default})"
            group.add_argument(f"--{name.replace('_', '-')}", help=text, **options)
