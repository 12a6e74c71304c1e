"""The driver of every sweep. However its points were trained, it scores and writes them alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from uajax._runtime.batching import as_batch, inputs_only, size, take
from uajax._runtime.devices import writes_files
from uajax._runtime.files import write_csv
from uajax.core.contract import resolve
from uajax.core.progress import History
from uajax.data.dataset import Dataset
from uajax.errors import DivergedError, UajaxError, name_some, warn
from uajax.runs.evaluation import predict_labelled, training_overlap
from uajax.runs.folder import SWEEP, SWEEP_PLOT, SWEEP_TABLE
from uajax.runs.outcomes.base import Outcome
from uajax.runs.rows import by_weight, rows_first
from uajax.runs.run import Run, seed_key
from uajax.runs.scoring import score
from uajax.runs.storing import save
from uajax.types import Batch, Prediction

# A function of a prediction and its labels, or the name of one of `evaluate`'s metrics.
Metric: TypeAlias = Callable[[Prediction, np.ndarray], float] | str
Metrics: TypeAlias = Metric | Sequence[Metric] | Mapping[str, Metric]
Row: TypeAlias = dict[str, Any]

_OF_TRAINING = ("status", "epochs", "best_epoch", "validation_loss")
# Columns, and the fields of a `Prediction` whose means they hold.
_UNCERTAINTY = {
    "spread": "std",
    "epistemic": "epistemic",
    "aleatoric": "aleatoric",
    "sigma": "sigma",
}
_TEST = "test_"


@dataclass(frozen=True, eq=False)
class Sweep:
    """The members of a sweep, in the grid's order.

    Attributes:
        names: what was varied, `seed` and `fold` included.
        table: a row for each member: its number, its values, how its training ended, and its
            figures. `docs/commands.md` lists the columns. `pandas.DataFrame(table)` takes it.
        runs: each member as a `Run`, or None if it diverged.
    """

    names: tuple[str, ...]
    table: list[Row]
    runs: list[Run | None]

    def ranking(self, by: str = "validation_loss", *, descending: bool = False) -> list[Row]:
        """The settings, with their figures' means over seeds and folds, in the order of one.

        `std` is that figure's standard deviation. Settings under which any member diverged come
        last.
        """
        others = ("member", *self.names, *_OF_TRAINING)
        figures = ["validation_loss", *(name for name in self.table[0] if name not in others)]
        allowed = [name for name in figures if not name.startswith(_TEST)]
        if by not in allowed:
            raise UajaxError(f"rank by a figure of the validation cases: {', '.join(allowed)}")
        names = [name for name in self.names if name not in ("seed", "fold")]
        groups = defaultdict(list)
        for row in self.table:
            groups[repr([row[name] for name in names])].append(row)
        ranked = []
        for rows in groups.values():
            values = {name: np.array([row[name] for row in rows], float) for name in figures}
            ranked.append(
                {
                    **{name: rows[0][name] for name in names},
                    by: float(values[by].mean()),
                    "std": float(values[by].std(ddof=1)) if len(rows) > 1 else float("nan"),
                    "members": [row["member"] for row in rows],
                    **{name: float(values[name].mean()) for name in figures},
                }
            )
        sign = -1 if descending else 1
        return sorted(ranked, key=lambda row: np.nan_to_num(sign * row[by], nan=np.inf))


class Trained(NamedTuple):
    """A finished member, and its prediction for labelled rows that it did not train on.

    One that diverged has neither. One that was fitted in closed form has no epochs.
    """

    run: Run | None
    validation: tuple[Prediction, np.ndarray] | None
    validation_loss: float
    status: str = "fitted"
    epochs: int | None = None
    best_epoch: int | None = None

    @classmethod
    def after_epochs(
        cls,
        history: History,
        patience: int,
        finish: Callable[[], tuple[Run, tuple[Prediction, np.ndarray]]],
    ) -> "Trained":
        """From a team's history. Unless that diverged, `finish` gives the first two fields."""
        epochs, best = len(history.criterion), int(history.best_epoch[0])
        if history.diverged.any():
            return cls(None, None, float("nan"), "diverged", epochs)
        status = "stopped" if epochs - 1 - best >= patience else "unfinished"
        return cls(*finish(), float(history.validation_loss[best].mean()), status, epochs, best + 1)


def named_metrics(metrics: Metrics, points: Sequence[Row]) -> dict[str, Metric]:
    """The metrics by the names of their columns."""
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed: Sequence[Any] = metrics if isinstance(metrics, list | tuple) else [metrics]
        pairs = [(str(cell_text(getattr(metric, "func", metric))), metric) for metric in listed]
    taken = {"member", "members", "std", *_OF_TRAINING, *_UNCERTAINTY, *_names(points)}
    for name, metric in pairs:
        if not (callable(metric) or isinstance(metric, str)):
            raise UajaxError(f"{metric!r} is no metric; give a function of (prediction, labels)")
        if name in taken or name.startswith(_TEST):
            raise UajaxError(f"the column {name!r} is taken; give metrics={{'name': function}}")
        taken.add(name)
    return dict(pairs)


def check_metrics(metrics: Mapping[str, Metric], outcome: Outcome | None) -> None:
    """Refuse a name that this outcome has no metric for."""
    known = [] if outcome is None else list(outcome.metrics)
    for metric in metrics.values():
        if isinstance(metric, str) and metric not in known:
            raise UajaxError(
                f"these labels have no metric {metric!r}; give a function of (prediction, labels)"
                + (f", or one of {', '.join(known)}" if known else "")
            )


def run_sweep(
    points: Sequence[Row],
    train: Callable[[], Iterable[tuple[int, Trained]]],
    folder: Path | None,
    *,
    resume: bool,
    test: Dataset | Batch | None,
    metrics: Mapping[str, Metric],
) -> Sweep:
    """Score the members as `train` gives each with its number, and write them to the folder."""
    if folder is not None and not resume and writes_files():
        _clear(folder)
    rows: list[Row] = [{"member": number, **point} for number, point in enumerate(points)]
    runs: list[Run | None] = [None] * len(points)
    for number, member in train():
        rows[number] |= {name: getattr(member, name) for name in _OF_TRAINING}
        if member.run is None or member.validation is None:
            continue
        rows[number] |= _figures(member.run, *member.validation, metrics)
        if isinstance(test, Dataset) and not any(runs):
            training_overlap(member.run, test)
        if test is not None:
            found = _figures(member.run, *predict_rows(member.run, test), metrics, fully=True)
            rows[number] |= {_TEST + name: value for name, value in found.items()}
        runs[number] = member.run
    names = _names(points)
    columns = dict.fromkeys(["member", *names, *(name for row in rows for name in row)])
    result = Sweep(names, [{name: row.get(name) for name in columns} for row in rows], runs)
    if folder is not None and writes_files():
        _write(folder, result)
    diverged = [number for number, run in enumerate(runs) if run is None]
    remedy = "lower the learning rate or the penalty"
    if len(diverged) == len(runs):
        raise DivergedError(f"every member diverged; {remedy}")
    if diverged:
        warn(f"{len(diverged)} of {len(runs)} members diverged ({name_some(diverged)}); {remedy}")
    return result


def predict_rows(run: Run, cases: Dataset | Batch) -> tuple[Prediction, np.ndarray]:
    """The prediction for each row that has a label, and the labels. Weights repeat rows."""
    if isinstance(cases, Dataset):
        _, _, prediction, rows = predict_labelled(run, cases)
        labels, case, weights = rows.labels, rows.case, None
    else:
        batch = jax.device_get(as_batch(cases))
        prediction, case = run.predict(inputs_only(batch)), np.arange(size(batch))
        labels = np.where(True if batch.label_mask is None else batch.label_mask, batch.y, np.nan)
        weights = batch.weights
        if resolve(run.model).per_step:
            real = np.ones(labels.shape[:2], bool) if batch.mask is None else batch.mask > 0
            prediction, labels, case = rows_first(prediction, real), labels[real], real.nonzero()[0]
    known = np.flatnonzero(~np.isnan(labels).reshape(len(labels), -1).all(axis=1))
    chosen = known if weights is None else known[by_weight(weights[case[known]])]
    return take((prediction, labels), chosen)


def _figures(
    run: Run,
    prediction: Prediction,
    labels: np.ndarray,
    metrics: Mapping[str, Metric],
    *,
    fully: bool = False,
) -> dict[str, float]:
    """Mean uncertainty, accuracy and calibration or `fully` more, and the user's metrics."""
    found = {name: float(np.mean(getattr(prediction, f))) for name, f in _UNCERTAINTY.items()}
    outcome = _outcome(run, prediction, labels)
    check_metrics(metrics, outcome)
    scores: dict[str, float] = {}
    if outcome is not None:
        usual = (*outcome.headline, *(outcome.compared if fully else ()))
        names = tuple(dict.fromkeys([*usual, *(m for m in metrics.values() if isinstance(m, str))]))
        arrays = (outcome.scored(prediction, run.conformal), labels, np.arange(len(labels)))
        values, _ = score(seed_key(0), outcome, names, *arrays, resamples=0)
        scores = dict(zip(names, values.tolist(), strict=True))
        found |= {name: scores[name] for name in usual}
    for name, metric in metrics.items():
        found[name] = (
            scores[metric] if isinstance(metric, str) else float(metric(prediction, labels))
        )
    return found


def _outcome(run: Run, prediction: Prediction, labels: np.ndarray) -> Outcome | None:
    """None if the likelihood or the labels' shape is the user's own, and so has no metrics."""
    if run.preprocessor is not None:
        return run.outcome
    shape = prediction.mean.shape
    try:
        outcome = replace(run, outputs=shape[1] if len(shape) > 1 else None).outcome
    except UajaxError:
        return None
    return (
        outcome if len(shape) <= 2 and labels.shape == shape[: 1 + outcome.several_labels] else None
    )


def _names(points: Sequence[Row]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for point in points for name in point))


def _clear(folder: Path) -> None:
    for file in SWEEP.files(folder):
        file.unlink()
        if file.parent != folder and not any(file.parent.iterdir()):
            file.parent.rmdir()


def _write(folder: Path, sweep: Sweep) -> None:
    from uajax.report.sweeps import write_sweep_plot  # imports matplotlib

    for number, run in enumerate(sweep.runs):
        if run is not None:
            save(folder / f"member-{number}", run, overwrite=True)
    shown = [{name: cell_text(value) for name, value in row.items()} for row in sweep.table]
    write_csv(folder / SWEEP_TABLE, list(shown[0]), [list(row.values()) for row in shown])
    histories = [run.history if run else None for run in sweep.runs]
    write_sweep_plot(folder / SWEEP_PLOT, sweep.names, shown, histories)


def cell_text(value: object) -> str | float | None:
    """A number as it is, and any other value of a grid as text."""
    if hasattr(value, "_fields"):  # a finished optimiser
        return type(value).__name__
    if isinstance(value, tuple | list):
        return "+".join(str(cell_text(part)) for part in value)
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    return getattr(value, "__name__", str(value))
