"""What each command calls and prints. What draws or trains is imported only where it is used."""

import json
import sys
from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import jax

import uajax
from uajax._runtime.files import to_json
from uajax._runtime.locks import check_unlocked, holding
from uajax.cli.flags import SETTINGS, given, reading_options
from uajax.cli.outputs import check_no_runs_file, check_not_input, check_output
from uajax.cli.reading import ONLY_SOME, at_hand, check_size, files_read, has_part, read_data
from uajax.cli.tables import answers_text, evaluation_text, recalibration_text, run_text, sweep_text
from uajax.data import Dataset, inspection, read
from uajax.data.formats.physionet import NoOutcomesError
from uajax.data.options import split_names
from uajax.data.plan import Reading
from uajax.data.plan_files import is_plan, save_plan
from uajax.data.sharded.source import Shards
from uajax.errors import UajaxError, collecting_warnings
from uajax.runs.deciding import warn_if_silent
from uajax.runs.defaults import check_model_has
from uajax.runs.folder import CHECKPOINT, OF_CAUSES, RUN, STUDY, SUBJECTS, SWEEP
from uajax.runs.follow_up.ratios import survival_of
from uajax.runs.judged import decided
from uajax.runs.predictions import write_predictions
from uajax.runs.remarks import Remarks
from uajax.runs.run import Run
from uajax.runs.settings import DECIDING, Settings
from uajax.runs.sharded import predict_shards

_OF_FOLDER = ("out", "resume", "overwrite")
_HOLDS_IDS = f"to share it, leave out {SUBJECTS}, which lists the training ids"


def run_command(args: Namespace) -> None:
    """Call the function of the command's name, on the devices asked for."""
    devices = getattr(args, "devices", None)
    with jax.set_mesh(uajax.device_mesh(**devices)) if devices else nullcontext():
        globals()[args.command](args)


def demo(args: Namespace) -> None:
    from uajax.cli.demo import run_demo

    check_unlocked(args.out)
    check_unlocked(args.out / "run")
    run, result = run_demo(args.out, overwrite=args.overwrite)
    print(evaluation_text(run, result))
    print(
        f"\nThe true risk scores AUROC {result['truth']['best_auroc']:.3f}. Sigma finds the "
        f"noisily measured cases with AUROC {result['truth']['sigma_auroc']:.3f}."
        f"\nOpen {args.out / 'report.html'}"
    )


def inspect(args: Namespace) -> None:
    check_size(args, ONLY_SOME)
    if args.save_plan:
        check_no_runs_file(args.save_plan)
        if args.save_plan.suffix.casefold() != ".json":
            raise UajaxError("is no name for a plan; end it with .json", path=args.save_plan)
    with collecting_warnings() as skipped:
        try:
            data = read(*args.data, **reading_options(args))
        except NoOutcomesError:
            data = read(*args.data, labels=False, **reading_options(args))
    result = inspection.inspect(data) | {"skipped": list(dict.fromkeys(skipped))}
    if args.save_plan:
        save_plan(args.save_plan, data.reading, files_read(args))
        print(f"Wrote the plan to {args.save_plan}", file=sys.stderr)
    print(json.dumps(result, indent=2) if args.json else inspection.inspection_text(result))


def train(args: Namespace) -> None:
    RUN.check(args.out, may_hold=args.overwrite or args.resume)
    reading, settings = _reading_and_settings(args, args.out)
    data, validation = _training_data(args, reading, _why_whole(args, settings))
    run = uajax.train(data, settings, validation=validation, **given(args, _OF_FOLDER))
    print(f"{run_text(run)}\nSaved the run in {args.out}; {_HOLDS_IDS}")


def sweep(args: Namespace) -> None:
    from uajax.studies.dataset_sweep import single_models

    grid = dict(args.grid)
    if len(grid) < len(args.grid):
        raise UajaxError("the grid has a name twice; give all its values after one")
    settings = single_models(
        Settings.preset(args.preset or "default", **given(args, SETTINGS)), [grid]
    )
    SWEEP.check(args.out, may_hold=args.overwrite or args.resume)
    data, validation = _training_data(args, None)
    options = given(args, ("folds", *_OF_FOLDER))
    options |= {"validation": validation, "metrics": args.metric}
    if args.test:
        test = _read_beside(args, args.test, data)
        options["test"] = test.part("test") if has_part(test, "test") else test
    print(sweep_text(uajax.train_sweep(data, settings, grid=grid, **options)))
    print(f"Saved sweep.csv, sweep.png and each member-N in {args.out}", file=sys.stderr)


def crossval(args: Namespace) -> None:
    STUDY.check(args.out, may_hold=args.overwrite or args.resume)
    for name in ("predictions.csv", "metrics.csv", "cohort.csv", *OF_CAUSES):
        check_not_input(args.out / name, args)
    reading, settings = _reading_and_settings(args, args.out / "fold-1")
    data, _ = _training_data(args, reading)
    study = uajax.crossval(data, settings, **given(args, ("folds", "baseline", *_OF_FOLDER)))
    print(evaluation_text(study.runs[0], study.result))
    print(f"Wrote report.html, the tables and each fold's run to {args.out}", file=sys.stderr)


def recalibrate(args: Namespace) -> None:
    if args.out.exists() and args.run.exists() and args.out.samefile(args.run):
        raise UajaxError("is the run itself; give --out another folder", path=args.out)
    RUN.check(args.out, may_hold=args.overwrite)
    check_unlocked(args.out)
    run = uajax.recalibrate(*_open(args, part="all"), **given(args, DECIDING))
    with holding(args.out):
        uajax.save(args.out, run, overwrite=args.overwrite)
        (args.out / CHECKPOINT).unlink(missing_ok=True)  # it would be of the run that was replaced
    print(f"{recalibration_text(run)}\nSaved the run in {args.out}; {_HOLDS_IDS}")


def _reading_and_settings(args: Namespace, folder: Path) -> tuple[Reading | None, Settings]:
    """To resume, those that the folder has saved. A mistake is refused before any data is read."""
    from uajax.runs.resuming import saved_training

    saved = saved_training(folder) if args.resume else None
    if saved and not args.preset:
        return saved.reading, saved.settings.deciding_by(**given(args, SETTINGS))
    settings = Settings.preset(args.preset or "default", **given(args, SETTINGS))
    check_model_has(settings)
    return saved and saved.reading, settings


def _why_whole(args: Namespace, settings: Settings) -> str:
    if settings.model in ("auto", "events") and not (args.validation or args.devices):
        return ""
    return "only the events model, with no --validation or --devices, is trained shard by shard"


def _training_data(
    args: Namespace, like: Reading | None, obstacle: str = ONLY_SOME
) -> tuple[Any, Dataset | None]:
    data = read_data(args, obstacle, like=like, **reading_options(args))
    if (parts := at_hand(data).parts) is not None and "test" in parts and "train" in parts:
        print("Leaving the data's own test part for evaluate", file=sys.stderr)
    return data, args.validation and _read_beside(args, args.validation, data)


def _read_beside(args: Namespace, paths: list[Path], data: Dataset | Shards) -> Dataset:
    """Validation or test cases, read as the training data was."""
    options = reading_options(args)
    if is_plan(args.data[0]):  # its other tables cover these cases too
        files = files_read(args)
        options |= {"static": files["static"], "labels": next(iter(files["labels"]), True)}
    return read(*paths, like=data.reading, **options)


def predict(args: Namespace) -> None:
    is_meds = args.out.suffix.casefold() == ".parquet"
    run, data = _open(args, labelled=is_meds or args.with_labels, obstacle="")
    if isinstance(data, Shards):
        found = predict_shards(run, data, unusual=not is_meds, **_draws(args))
        data, prediction, remarks, unusual = found
    else:
        prediction, unusual = run.predict(data, **_draws(args)), None
        remarks = Remarks.of(run, data)
    if jax.process_index():
        return
    if is_meds:
        from uajax.runs.meds_predictions import write_meds_predictions  # it brings Arrow

        count = write_meds_predictions(args.out, run, data, prediction, remarks)
    else:
        extras = {"sigma": args.sigma, "precision": args.precision, "labels": args.with_labels}
        count = write_predictions(
            args.out, run, data, prediction, remarks=remarks, unusual=unusual, **extras
        )
    warn_if_silent(run, (final := decided(run, remarks, prediction)).made)
    print(f"Wrote {count} predictions to {args.out}", file=sys.stderr)
    if not is_meds:
        print(answers_text(run, final), file=sys.stderr)
    if args.precision is not None:
        print(
            f"The largest standard error is {prediction.standard_error.max():.2g}; --samples "
            f"{prediction.samples_needed(args.precision).max()} brings it to {args.precision:g}"
        )


def evaluate(args: Namespace) -> None:
    run, data = _open(args, obstacle="")
    result = uajax.evaluate(run, data, **_draws(args))
    print(to_json(result) if args.json else evaluation_text(run, result))


def explain(args: Namespace) -> None:
    opened = None
    if args.by == "visit" and args.landmark is None:
        survival_of(uajax.load(args.run), "an explanation by visit")
        args.landmark = "visits"
    if args.by == "value":  # its curves show what was observed, if the data has labels
        with suppress(UajaxError):
            opened = _open(args)
    run, data = opened or _open(args, labelled=False)
    options = {"label": args.label, "time": args.time, "by": args.by, **_draws(args)}
    uajax.report.write_explanation(args.out, run, data, args.id, **options)
    print(f"Wrote {args.out}", file=sys.stderr)


def report(args: Namespace) -> None:
    options = {"cases": not args.no_cases, "label": args.label, **_draws(args)}
    uajax.report.write_report(args.out, *_open(args), **options)
    note = "" if args.no_cases else "; it holds patient-level values, which --no-cases leaves out"
    print(f"Wrote {args.out}{note}", file=sys.stderr)


def _draws(args: Namespace) -> dict[str, Any]:
    return given(args, ("samples", "seed", "dropout", "noise_scale"))


def _open(
    args: Namespace, *, labelled: bool = True, part: str = "test", obstacle: str = ONLY_SOME
) -> tuple[Run, Any]:
    """The run, and the data as its training data was read, with labels if the command takes any."""
    Settings(samples=args.samples)  # a bad number is refused before any data is read
    if "out" in args and args.command != "recalibrate":
        check_output(args.out, args)
    run = uajax.load(args.run)
    if run.preprocessor is None:
        raise UajaxError("was trained on arrays; use it from Python", path=args.run)
    run = run if args.horizon is None else run.at_horizon(args.horizon)
    if args.accept_shift:
        run = run.accepting_shift(*split_names(",".join(args.accept_shift)))
    options = {**reading_options(args), "labels": args.labels or labelled}
    options["keeps_all"] = args.command == "predict" and args.out.suffix.casefold() != ".parquet"
    data: Any = read_data(args, obstacle, like=run.provenance.get("reading"), **options)
    part = args.part or (part if has_part(data, part) else "all")
    if args.command == "recalibrate" and not args.part:
        from uajax.studies.crossval import without_test_part

        data = without_test_part(data)
    if getattr(args, "id", None) is not None and not args.part:
        part = "all"
    if part != "all":
        data = data.part(part)
        count = "" if isinstance(data, Shards) else f"{len(data)} "
        print(f"Using the {count}cases of the {part} part; --part chooses", file=sys.stderr)
    return run, data
