"""An explanation in the data's own terms: names, units, hours, and what was really measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.preprocessing import Preprocessor
from uajax.errors import UajaxError, name_some
from uajax.inference.explanation import Explanation, Term

_COLUMNS = (
    *("feature", "time", "mean", "low", "high", "sign_share", "sure"),
    *("time_end", "value", "unit", "source", "attention", "mu", "sigma"),
    *("dropout_variance", "noise_variance", "ensemble_variance"),
)


@dataclass(frozen=True, eq=False)
class Explained:
    """What `Run.explain` returns.

    Attributes:
        terms: the `Explanation`, whose axes the other fields name.
        ids: [N].
        features: the F variables.
        hours: [T + 1], where the steps begin and end; counted from `at`, if there is one.
        values: [N, T, F] in the original units: the mean of a step's measurements, else that of
            the latest step which has any if the model carries values forward, else NaN.
        measured: [N, T, F], True where the step has a measurement of its own.
        static: each of the G static inputs' values, [N].
        units: each name's unit, where known.
        level: the share of samples inside each interval.
        targets: [N], in words, what a positive contribution raises.
        scale_name: what the contributions add up to: the "logit", or the "prediction" itself.
        at: [N], the hour of the explained prediction, if there is one at each step.
    """

    terms: Explanation
    ids: np.ndarray
    features: tuple[str, ...]
    hours: np.ndarray
    values: np.ndarray
    measured: np.ndarray
    static: Mapping[str, np.ndarray]
    units: Mapping[str, str]
    level: float
    targets: np.ndarray
    scale_name: str
    at: np.ndarray | None

    @classmethod
    def of(
        cls,
        terms: Explanation,
        data: Dataset,
        preprocessor: Preprocessor,
        lengths: np.ndarray,
        **fields: Any,
    ) -> "Explained":
        """Name the terms that a model gave for cases of these lengths."""
        steps, clock, unknown = preprocessor.steps, preprocessor.clock, np.full(len(data), np.nan)
        hours = preprocessor.start + np.linspace(0, preprocessor.hours, steps + 1)
        return cls(
            terms=terms,
            ids=data.ids,
            features=tuple(preprocessor.scales),
            hours=np.arange(-steps, 1) * clock.step if clock else hours,
            static={name: data.static.get(name, unknown) for name in preprocessor.descriptors},
            units=data.units,
            at=clock.start + clock.step * (lengths - 1) if clock else None,
            **fields,
        )

    def index(self, case_id: str) -> int:
        """The row of the case with this id."""
        return find_case(self.ids, case_id)

    def table(self, case_id: str) -> list[dict[str, Any]]:
        """One case's terms as rows, whose `mean`s add up to its mean logit or prediction."""
        n, terms = self.index(case_id), self.terms
        rows, hours = [], self.hours + (0 if self.at is None else self.at[n])
        for f, name in enumerate(self.features):
            for t, value in enumerate(self.values[n, :, f].tolist()):
                if self.at is not None and not terms.weights.mean[n, t]:
                    continue  # before the segment began
                source = "missing" if math.isnan(value) else "imputed"
                cell = {
                    "time": float(hours[t]),
                    "time_end": float(hours[t + 1]),
                    "value": value,
                    "source": "measured" if self.measured[n, t, f] else source,
                    "attention": float(terms.weights.mean[n, t]),
                    "mu": float(terms.mu[n, t]),
                    "sigma": float(terms.sigma[n, t]),
                }
                rows.append(self._row(name, terms.contributions, (n, t, f), cell))
        for g, (name, column) in enumerate(self.static.items()):
            value = column[n].item()
            cell = {"value": value, "source": "static" if value == value != "" else "missing"}
            rows.append(self._row(name, terms.static, (n, g), cell))
        rows.append(self._row("(bias)", terms.bias, (n,), {"source": "model"}))
        if terms.output_noise.noise_variance[n] or terms.output_noise.mean[n]:
            rows.append(self._row("(output noise)", terms.output_noise, (n,), {"source": "model"}))
        return rows

    def _row(
        self, name: str, term: Term, index: tuple[int, ...], cell: dict[str, Any]
    ) -> dict[str, Any]:
        row = {
            field: float(getattr(term, field)[index]) for field in _COLUMNS if field in Term._fields
        }
        sure = int(row["low"] > 0 or row["high"] < 0)
        known = {"feature": name, "unit": self.units.get(name), "sure": sure, **row, **cell}
        return {column: known.get(column) for column in _COLUMNS}

    def importance(self) -> list[dict[str, Any]]:
        """The inputs by their mean absolute contribution over the cases, largest first.

        `low` and `high` are a 95% interval of that mean; `sure` is the share of cases in which
        the input's own interval leaves out zero.
        """
        both = (self.terms.features, self.terms.static)
        sizes = np.abs(np.concatenate([term.mean for term in both], axis=1), dtype=float)
        sure = np.concatenate([term.sure for term in both], axis=1).mean(axis=0)
        mean = sizes.mean(axis=0)
        margin = 1.96 * sizes.std(axis=0) / math.sqrt(len(sizes) - 1 or math.nan)
        names = [*self.features, *self.static]
        return [
            {
                "feature": names[k],
                "importance": float(mean[k]),
                "low": float(np.maximum(mean[k] - margin[k], 0)),
                "high": float(mean[k] + margin[k]),
                "sure": float(sure[k]),
            }
            for k in np.argsort(-mean, kind="stable")
        ]


def find_case(ids: np.ndarray, case_id: str, source: str | None = None) -> int:
    """The position of an id."""
    found = np.flatnonzero(ids == str(case_id))
    if not found.size:
        message = f"no case has the id {case_id!r}; the ids are {name_some(ids)}"
        raise UajaxError(message, path=source)
    return int(found[0])
