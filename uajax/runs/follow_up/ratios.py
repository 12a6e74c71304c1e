"""Hazard ratios: what the model makes of the same cases with one input at two values.

The model is not linear, so a ratio is a geometric mean over cases. Its interval is the posterior's.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uajax.data.dataset import Dataset, concatenate
from uajax.data.descriptors import known
from uajax.errors import UajaxError, UajaxWarning
from uajax.runs.outcomes.survival import LANDMARK, Survival
from uajax.runs.run import Run

_MOST_CONTRASTS = 40
_CASES = 60  # in each contrast
_DRAWS = 64
_Z = 1.96
_SPANS = {"": (0.0, 1.0), "early_": (0.0, 0.5), "late_": (0.5, 1.0)}  # as shares of the horizon
Row = dict[str, str | float]


class Contrast(NamedTuple):
    """An input at two values: numbers, categories, or the names of two variables of one family,
    such as sex=f and sex=m. A code with no such family is compared with its absence, ""."""

    input: str
    reference: float | str
    value: float | str

    def cases(self, data: Dataset) -> np.ndarray:
        """Those that have the input."""
        if self.input in data.static:
            return np.flatnonzero(known(data.static[self.input]))
        return np.unique(data.events.case[self._readings(data)])

    def _readings(self, data: Dataset) -> np.ndarray:
        return np.isin(data.variables, [self.input, self.reference])[data.events.variable]

    def applied(self, data: Dataset, value: float | str) -> Dataset:
        """The cases with the input, or every reading of it, at a value."""
        if self.input in data.static:
            return replace(data, static={**data.static, self.input: np.full(len(data), value)})
        events, is_of_it = data.events, self._readings(data)
        if not isinstance(value, str):
            return replace(
                data, events=events._replace(value=np.where(is_of_it, value, events.value))
            )
        if not value:
            return replace(data, events=events.where(~is_of_it))
        variable = np.where(is_of_it, data.variables.index(value), events.variable)
        return replace(data, events=events._replace(variable=variable.astype(np.int32)))


def survival_of(run: Run, wanted: str) -> Survival:
    """The run's outcome, if it is a time to an event."""
    if not isinstance(outcome := run.outcome, Survival):
        raise UajaxError(f"{wanted} is for a time to event, and this outcome is {outcome.kind}")
    return outcome


def hazard_ratios(runs: Sequence[Run], data: Dataset, seed: int = 0) -> list[Row]:
    """A row for each cause and input, with its ratio up to the horizon and in each half of that
    time. Of several runs, such as those of folds, ratios and their variances are averaged."""
    outcome, rng = survival_of(runs[0], "a hazard ratio"), np.random.default_rng(seed)
    contrasts = list(_contrasts(runs[0], data))[:_MOST_CONTRASTS]
    if not contrasts:
        return []
    arms: list[Dataset] = []
    owner = []
    for number, contrast in enumerate(contrasts):
        chosen = data.take(
            np.sort(rng.permutation(contrast.cases(data))[: _CASES // len(runs) + 1])
        )
        for value in (contrast.reference, contrast.value):
            ids = np.char.add(f"{len(arms)}:", chosen.ids)
            arms.append(replace(contrast.applied(chosen, value), ids=ids))
        owner += [np.eye(len(contrasts))[[number] * len(chosen)] / len(chosen) * s for s in (-1, 1)]
    drawn = [_log_ratios(run, concatenate(arms), np.vstack(owner), seed) for run in runs]
    means = np.mean([of_run.mean(axis=0) for of_run in drawn], axis=0)
    reach = _Z * np.sqrt(np.mean([of_run.var(axis=0) for of_run in drawn], axis=0))
    rows = []
    for k, cause in enumerate(outcome.causes):
        for c in np.argsort(-np.abs(means[:, k, 0]), kind="stable"):
            row: Row = {"cause": cause, **_described(contrasts[c], data)}
            for span, mean, half in zip(_SPANS, means[c, k], reach[c, k], strict=True):
                names = (f"{span}ratio", f"{span}low", f"{span}high")
                row |= dict(
                    zip(names, np.exp([mean, mean - half, mean + half]).tolist(), strict=True)
                )
            rows.append(row)
    return rows


def _log_ratios(run: Run, arms: Dataset, weights: np.ndarray, seed: int) -> np.ndarray:
    """[draws, contrasts, causes, spans], from the weights [N, contrasts] of the arms' logits."""
    outcome = survival_of(run, "a hazard ratio")
    assert run.preprocessor is not None
    run = run.accepting_shift(*run.preprocessor.scales, *run.preprocessor.descriptors)
    with warnings.catch_warnings(action="ignore", category=UajaxWarning):  # of cases made up here
        drawn = run.predict(arms, samples=_DRAWS, seed=seed, noise_scale=0.0, return_samples=True)
    logits = drawn.logits[:, 0].reshape(len(drawn.logits), len(arms), -1)
    directions = [
        [outcome.along(k, *(outcome.horizon * end for end in span)) for span in _SPANS.values()]
        for k in range(len(outcome.causes))
    ]
    return np.einsum("snc,ni,kpc->sikp", logits, weights, directions, optimize=True)


def _contrasts(run: Run, data: Dataset) -> Iterator[Contrast]:
    """The static inputs, and then the variables that the most cases have."""
    assert run.preprocessor is not None
    for name in (own for own in run.preprocessor.descriptors if own != LANDMARK):
        column = data.static.get(name, np.zeros(0))
        levels, counts = np.unique(column[known(column)], return_counts=True)
        if len(levels) > 1 and column.dtype.kind == "U":
            commonest, *others = levels[np.argsort(-counts, kind="stable")].tolist()
            yield from (Contrast(name, commonest, level) for level in others)
        elif len(levels) > 1:
            yield Contrast(name, *_two_values(column[known(column)]))
    rows = dict(zip(data.variables, data.rows_by_variable(), strict=True))
    cases = {
        n: len(np.unique(data.events.case[rows[n]])) for n in run.preprocessor.scales if n in rows
    }
    names = sorted((name for name in cases if cases[name]), key=lambda name: -cases[name])
    for name in names:
        if np.ptp(values := data.events.value[rows[name]]):
            yield Contrast(name, *_two_values(values))
            continue
        family = [own for own in names if "=" in own and own.split("=")[0] == name.split("=")[0]]
        if len(family) < 2 or name != family[0]:
            yield Contrast(name, family[0] if len(family) > 1 else "", name)


def _two_values(values: np.ndarray) -> tuple[float, float]:
    """The quartiles or, where those are equal, values further out."""
    ends = (np.quantile(values, [tail, 1 - tail], method="nearest") for tail in (0.25, 0.05, 0))
    return next((float(low), float(high)) for low, high in ends if low < high)


def _described(contrast: Contrast, data: Dataset) -> Row:
    name, reference, value = contrast
    if name not in data.static and isinstance(reference, str) and isinstance(value, str):
        name = name.split("=")[0] if reference else name
        reference, value = (title.partition("=")[2] for title in (reference, value))
        reference, value = (reference, value) if reference else ("absent", "present")
    return {"input": name, "unit": data.units.get(name, ""), "from": reference, "to": value}
