"""What each command calls and prints. Matplotlib is imported only by those that draw."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import uajax
from uajax.cli.parser import SETTINGS
from uajax.cli.tables import evaluation_text, run_text
from uajax.data import Dataset, read
from uajax.data.physionet_outcomes import is_outcomes
from uajax.errors import UajaxError
from uajax.files import to_json
from uajax.pipeline.predictions import write_predictions
from uajax.pipeline.train import saved_training
from uajax.run import Run
from uajax.settings import Settings
from uajax.storage.layout import MANIFEST, check_destination


def demo(args: Namespace) -> None:
    from uajax.demo import run_demo

    result = run_demo(args.out, overwrite=args.overwrite)
    print(evaluation_text(result))
    print(
        f"\nThe true risk scores AUROC {result['truth']['best_auroc']:.3f}. Sigma finds the "
        f"noisily measured cases with AUROC {result['truth']['sigma_auroc']:.3f}."
        f"\nOpen {args.out / 'report.html'}"
    )


def train(args: Namespace) -> None:
    names = [name for group in SETTINGS.values() for name in group]
    changes = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    check_destination(args.out, overwrite=args.overwrite, resuming=args.resume)
    task, saved = (args.resume and saved_training(args.out)) or ("mortality", None)
    if saved is None or args.preset:
        settings = Settings.preset(args.preset or "default", **changes)
    else:
        # A new way to decline replaces the saved one.
        ways = dict.fromkeys(("coverage", "max_risk", "max_missed"))
        if "coverage" in changes:
            changes = ways | changes
        elif ways.keys() & changes.keys():
            changes["coverage"] = None
        settings = replace(saved, **changes)
    options: dict[str, Any] = {"task": args.task or task, "labels": args.labels or True}
    run = uajax.train(
        read(*args.data, **options),
        settings,
        validation=args.validation and read(args.validation, **options),
        out=args.out,
        resume=args.resume,
        overwrite=args.overwrite,
    )
    print(f"{run_text(run)}\nSaved the run in {args.out}")


def predict(args: Namespace) -> None:
    run, data = _open(args)
    prediction = run.predict(data, samples=args.samples, seed=args.seed)
    write_predictions(args.out, run, data, prediction, sigma=args.sigma)
    print(f"Wrote {len(data)} predictions to {args.out}", file=sys.stderr)


def evaluate(args: Namespace) -> None:
    result = uajax.evaluate(*_open(args), samples=args.samples, seed=args.seed)
    print(to_json(result) if args.json else evaluation_text(result))


def explain(args: Namespace) -> None:
    run, data = _open(args)
    uajax.report.write_explanation(
        args.out, run, data, args.id, samples=args.samples, seed=args.seed
    )
    print(f"Wrote {args.out}", file=sys.stderr)


def report(args: Namespace) -> None:
    run, data = _open(args)
    uajax.report.write_report(
        args.out, run, data, cases=not args.no_cases, samples=args.samples, seed=args.seed
    )
    note = "" if args.no_cases else "; it holds patient-level values, which --no-cases leaves out"
    print(f"Wrote {args.out}{note}", file=sys.stderr)


def _open(args: Namespace) -> tuple[Run, Dataset]:
    """The run, and the data with the labels of its task if the command takes any."""
    if "out" in args:
        _check_output(args.out, [args.data, getattr(args, "labels", None)])
    run = uajax.load(args.run)
    if run.preprocessor is None:
        raise UajaxError("was trained on arrays; use it from Python", path=args.run)
    labels = (args.labels or True) if "labels" in args else False
    return run, read(args.data, task=run.task, labels=labels)


def _check_output(out: Path, inputs: list[Path | None]) -> None:
    if out.is_dir():
        raise UajaxError("is a folder; give --out a file name", path=out)
    real = out.resolve()
    # By identity, not by name, since some file systems ignore letter case.
    places = [place for place in (real, *real.parents) if place.exists()]
    if any(place.samefile(path) for path in inputs if path and path.exists() for place in places):
        raise UajaxError("is among this command's inputs; give --out another place", path=out)
    if real.name == MANIFEST or real.suffix == ".npz" or is_outcomes(real.name):
        raise UajaxError("is named like a run's or a set's file; give --out another name", path=out)
