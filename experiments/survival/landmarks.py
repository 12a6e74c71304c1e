"""One model for several landmarks beside Cox models, cross-validated on pbcseq and on turbofan."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import numpy as np
import pandas as pd

import uajax
from experiments import tables
from experiments.common import DATA, Arrays, cached
from experiments.estimates import Estimate, average
from uajax.core.splits import Split, folds
from uajax.data import Dataset
from uajax.data.summaries import SUMMARIES, static_features, summary_features
from uajax.runs.follow_up.cox import cox_risks
from uajax.runs.measures.censoring import FollowUp, as_asked, resampled
from uajax.runs.outcomes.survival import Survival
from uajax.runs.outcomes.survival_metrics import TABULATED, tabulated
from uajax.runs.peers import cox_on_summaries
from uajax.runs.splitting import strata
from uajax.studies.crossval import WIDENING

SEEDS, FOLDS = range(1), 5
MAYO = ("age", "bili", "albumin", "protime", "edema")  # Dickson et al.'s choice, on this cohort
_SCORES = {"concordance": "concordance", "brier": "Brier score"}


def pbcseq() -> Dataset:
    """Death against transplant, from each of the years 1 to 5."""
    return uajax.data.read(
        DATA.parent / "pbc" / "pbcseq.csv",
        task="status",
        duration="futime",
        censored=0,
        event=2,
        landmark=[365, 730, 1095, 1461, 1826],
    )


def turbofan() -> Dataset:
    """The engines that ran to failure, some censored at a random cycle. A cycle is an hour."""
    names = [f"setting {n}" for n in range(1, 4)] + [f"sensor {n}" for n in range(1, 22)]
    path = DATA.parent / "turbofan" / "train_FD001.txt.gz"
    table = pd.read_csv(path, sep=r"\s+", names=["id", "time", *names])
    life = table.groupby("id")["time"].max()
    end = np.random.default_rng(0).integers(100, 450, len(life))
    labels = pd.DataFrame({"failed": (life <= end) * 1, "cycles": np.minimum(life, end) + 0.5})
    return uajax.data.read(
        table.loc[:, table.nunique() > 2],
        labels=labels.reset_index(),
        task="failed",
        duration="cycles",
        time_unit="hours",
        landmark=[100, 125, 150, 175],
    )


def _summaries(data: Dataset) -> np.ndarray:
    cases = np.arange(len(data))
    return summary_features(data, cases, np.zeros(len(data)), list(data.variables), -np.inf)


def _last_values(data: Dataset) -> pd.DataFrame:
    """With the static inputs. Skewed ones are logged, as a statistician would."""
    x = pd.DataFrame(_summaries(data)[:, ::SUMMARIES], columns=data.variables)
    for name in data.static:
        x[name] = static_features(data, data, [name])[:, 0]
    x = x.apply(lambda own: np.log(own) if own.min() > 0 and own.skew() > 1 else own)
    return x.apply(lambda own: own.notna() * 1.0 if own.nunique() == 1 else own)


def _at_each_landmark(
    x: pd.DataFrame, cases: FollowUp, held: np.ndarray, causes: int, horizons: Sequence[float]
) -> np.ndarray:
    """A Cox model of its own for each landmark and cause, with a tuned ridge penalty."""
    risks, is_held = np.zeros((len(x), len(horizons), causes)), np.isin(np.arange(len(x)), held)
    for landmark in np.unique(cases.landmark):
        own, other = (np.flatnonzero((cases.landmark == landmark) & m) for m in (~is_held, is_held))
        scores = ((x - x.iloc[own].mean()) / (x.iloc[own].std() + 1e-9)).fillna(0).to_numpy(float)
        followed = FollowUp(*(column[own] for column in cases[:3]))
        inner = folds(np.random.default_rng(0), own, followed.cause, 3)
        risks[other] = cox_risks([(scores[own], scores[other])], followed, inner, causes, horizons)
    return risks[held]


def _out_of_fold(
    data: Dataset, outcome: Survival, seed: int, predict: Callable[[Split], Arrays]
) -> Arrays:
    """Each model's risks [N, horizons, causes], in the folds that `crossval` makes."""
    classes, found = strata(outcome.recode(data)), dict[str, np.ndarray]()
    for split in folds(np.random.default_rng(seed), data.subject_ids, classes, FOLDS):
        for name, part in predict(split).items():
            whole = found.setdefault(name, np.zeros((len(data), *part.shape[1:]), "f4"))
            whole[split.validation] = part
    return found


def _ours(data: Dataset, outcome: Survival, seed: int, split: Split) -> Arrays:
    settings = uajax.Settings(horizon=outcome.horizons, seed=seed)
    run = uajax.train(data.take(split.train), settings, progress=False)
    return {
        "uajax": run.predict(data.take(split.validation)).risks[:, : len(outcome.horizons), :, 0]
    }


def _peers(
    data: Dataset, outcome: Survival, chosen: Mapping[str, Sequence[str]], split: Split
) -> Arrays:
    """A Cox model at each landmark on each choice of inputs, and the baseline of `crossval`."""
    (own, held), labels = split, outcome.recode(data).labelled()[1]
    cases, last, found = outcome.follow_up(labels), _last_values(data), {}
    for name, columns in chosen.items():
        x = last[list(columns or last.columns)]
        found[name] = _at_each_landmark(x, cases, held, len(outcome.causes), outcome.horizons)
    x = np.c_[_summaries(data), static_features(data, data, list(data.static)), cases.landmark]
    arrays = x[own], labels[own], data.subject_ids[own], x[held]
    return found | {
        "Cox, landmarks stacked": cox_on_summaries(outcome, *arrays, len(data.variables))
    }


def _cross_validated(
    name: str, data: Dataset, horizons: tuple[float, ...], chosen: Mapping[str, Sequence[str]]
) -> list[Arrays]:
    """For each seed, the models' risks and the labels."""
    outcome, found = Survival.of_labels(data.labelled()[1], data, horizons), []
    for seed in SEEDS:
        each = partial(_out_of_fold, data, outcome, seed)
        peers = cached(
            f"survival/{name}-cox-{seed}", partial(each, partial(_peers, data, outcome, chosen))
        )
        ours = cached(f"survival/{name}-{seed}", partial(each, partial(_ours, data, outcome, seed)))
        found.append(ours | peers | {"labels": outcome.recode(data).labelled()[1]})
    return found


def _estimates(
    found: Sequence[Arrays], model: str, data: Dataset, cause: int, h: int, ratio: float
) -> dict[float, list[Estimate]]:
    """At each landmark, each score's mean over the seeds, on resamples that all models share."""
    labels = as_asked(found[0]["labels"], cause + 1, ratio)
    subjects, estimates = np.unique(data.subject_ids, return_inverse=True)[1], {}
    counts, landmarks = resampled(jax.random.key(0), subjects), FollowUp(*labels.T).landmark
    for landmark in np.unique(landmarks):
        rows = landmarks == landmark
        each = [tabulated(own[model][rows, h, cause], labels[rows], counts[rows]) for own in found]
        means = np.mean(each, axis=0).T[[TABULATED.index(key) for key in _SCORES]]
        # Widened as in `crossval`, since the cases also train each other's models.
        estimates[landmark] = [Estimate(m[0], m[0] + (m[1:] - m[0]) * WIDENING) for m in means]
    return estimates


def _compare(
    found: Sequence[Arrays], data: Dataset, cause: int = 0, h: int = 0, ratio: float = 1.0
) -> tuple[tables.Table, tables.Table]:
    """The scores' means over the landmarks, and our lead over the first peer at each."""
    models = [name for name in found[0] if name != "labels"]
    each = {name: _estimates(found, name, data, cause, h, ratio) for name in models}
    means = {n: [average(own) for own in zip(*each[n].values(), strict=True)] for n in models}

    def row(own: Sequence[Estimate], ours: Sequence[Estimate] = ()) -> dict[str, Estimate]:
        cells = dict(zip(_SCORES.values(), own, strict=True))
        return cells | {f"Δ {name}": a - cells[name] for name, a in zip(cells, ours, strict=False)}

    overall = {name: row(means[name], means["uajax"] * (name != "uajax")) for name in models}
    ours, theirs = each["uajax"], each[models[1]]
    by_landmark = {
        f"{landmark:g}": row(theirs[landmark], ours[landmark]) | row(ours[landmark])
        for landmark in ours
    }
    return overall, by_landmark


def on_pbcseq() -> None:
    """Write its tables."""
    data, horizons = pbcseq(), (1826.0, 730.0)
    chosen = {"Cox at each landmark": (), "Cox at each landmark, Mayo inputs": MAYO}
    found = _cross_validated("pbcseq", data, horizons, chosen)
    overall, by_landmark = _compare(found, data)
    tables.save("survival-pbcseq", overall)
    tables.save(
        "survival-pbcseq-landmarks", {f"death, from day {k}": own for k, own in by_landmark.items()}
    )
    others = {
        "death within two years": _compare(found, data, 0, 1, horizons[1] / horizons[0])[0],
        "transplant within five years": _compare(found, data, 1)[0],
    }
    rows = {name: {**own["Cox at each landmark"], **own["uajax"]} for name, own in others.items()}
    tables.update("survival-pbcseq-landmarks", rows)


def on_turbofan() -> None:
    """Write its table."""
    found = _cross_validated("turbofan", data := turbofan(), (50.0,), {"Cox at each landmark": ()})
    tables.save("survival-turbofan", _compare(found, data)[0])
