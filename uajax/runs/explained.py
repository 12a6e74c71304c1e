"""An explanation in the data's own terms: names, units, hours, and what was really measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from uajax.core.explanation import Explanation
from uajax.core.summaries import Term
from uajax.data.dataset import Dataset, Events
from uajax.data.preprocessing import Preprocessor
from uajax.errors import UajaxError, name_some
from uajax.runs.learnt import curves

_COLUMNS = (
    *("feature", "time", "mean", "low", "high", "sign_share", "sure"),
    *("time_end", "value", "unit", "source", "attention", "mu", "sigma"),
    *("dropout_variance", "noise_variance", "ensemble_variance", "sure_of"),
)
_BY_MEASUREMENT = (
    *("feature", "time", "value", "unit", "mean", "low", "high", "sign_share", "sure", "sigma"),
    *("fault_chance", "attention", "source", "unmeasured_variance", "unusual", "sure_of"),
)
BEING_MEASURED = "being measured"
DOUBTED = 0.25  # the chance of a fault at which a reading weighs a hundredth of a trusted one
SAME_COHORT = (
    "“Sure” holds for these training cases only: this posterior does not allow for having "
    "trained on others."
)


@dataclass(frozen=True, eq=False)
class Explained:
    """The contributions that `Run.explain` gives, with the data's names, values and times.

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
        readings: the measurements that `terms.measurements` are of, if the model attends to them.
            Their `variable` is an index into `features`.
        usual: [F, 3], each variable's 2.5, 50 and 97.5% quantiles in training.
        unusual: [N, F], a variable's median in a case where it is unlike that of the training
            cases, else NaN; if the model attends to measurements.
        sure_across_cohorts: whether the intervals allow for having trained on other patients, as
            those of the Laplace posterior do. If not, "sure" says less than it seems to.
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
    readings: Events | None = None
    usual: np.ndarray | None = None
    unusual: np.ndarray | None = None
    sure_across_cohorts: bool = False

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
            usual=np.array([scale[2:] for scale in preprocessor.scales.values()]),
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
        if self.at is not None and self.readings is not None:
            earliest = self.readings.time[self.places(n)].min(initial=hours[0])
            for row in rows:  # the first step holds all that came before it
                row["time"] = float(earliest) if row["time"] == hours[0] else row["time"]
        return [{name: row.get(name) for name in _COLUMNS} for row in rows + self._other_rows(n)]

    def measurements(self, case_id: str) -> list[dict[str, Any]]:
        """One case's terms with a row for each reading; the `mean`s add up as those of `table` do.

        A reading's row has its `time`, `value`, contribution (`mean`, `low`, `high`), `sigma` and
        `fault_chance`. After them come each variable's term of being measured, with the
        `unmeasured_variance` that measuring it more could remove, the static inputs and the bias.
        """
        n, own, readings = self.index(case_id), self.terms.measurements, self.readings
        places, rows = self.places(n), []
        assert readings is not None
        for i in places[np.lexsort((readings.time[places], readings.variable[places]))]:
            cell = {
                "time": float(readings.time[i]),
                "value": float(readings.value[i]),
                "source": "measured",
                "sigma": float(own.sigma[i]),
                "fault_chance": float(own.fault_chance[i]),
                "attention": float(own.weights[i]),
            }
            rows.append(
                self._row(self.features[readings.variable[i]], own.contributions, (i,), cell)
            )
        return [
            {name: row.get(name) for name in _BY_MEASUREMENT} for row in rows + self._other_rows(n)
        ]

    def curves(self) -> list[dict[str, Any]]:
        """What the model learnt, as rows: in bins of an input's value, and of time for its high and
        its low readings, the `mean` contribution of one reading and the means of its interval's
        ends, `low` and `high`. `at` is the bin's median. A bin has at least ten cases."""
        return curves(self, DOUBTED)

    def measure_next(self, case_id: str) -> str | None:
        """The variable whose missing readings leave the most doubt, if the model can tell."""
        own = self.terms.measurements
        return own and self.features[own.unmeasured[self.index(case_id)].argmax()]

    def notes(self, case_id: str) -> list[str]:
        """What a reader of one case should be told beside its terms, a sentence each."""
        n, notes = self.index(case_id), []
        if self.readings is not None and self.unusual is not None:
            notes += [
                f"{self.features[f]} is unlike the training data: its median is "
                f"{self.unusual[n, f]:.4g}. Check its unit."
                for f in np.flatnonzero(~np.isnan(self.unusual[n]))
            ]
            places, chance = self.places(n), self.terms.measurements.fault_chance
            places = places[np.argsort(-chance[places], kind="stable")]
            _, time, variable, value = self.readings.where(places[chance[places] > DOUBTED])
            if len(time):
                texts = (
                    f"{self.features[f]} {reading:.4g} at hour {hour:.1f}"
                    for f, reading, hour in zip(variable, value, time, strict=True)
                )
                notes.append(f"Doubted, and mostly ignored: {name_some(texts, 6)}.")
            notes.append(
                f"More readings of {self.measure_next(case_id)} would narrow the interval most."
            )
        return notes if self.sure_across_cohorts else [*notes, SAME_COHORT]

    def places(self, n: int) -> np.ndarray:
        """Where case n's measurements are in `readings`."""
        if self.readings is None:
            raise UajaxError(
                "this model attends to steps, not to measurements; explain it by step, or train "
                "with --model events"
            )
        return np.arange(*np.searchsorted(self.readings.case, np.array([n, n + 1], np.int32)))

    def with_unit(self, name: str) -> str:
        """An input's name for a reader."""
        return f"{name} ({unit})" if (unit := self.units.get(name)) else name

    def _other_rows(self, n: int) -> list[dict[str, Any]]:
        terms, own, rows = self.terms, self.terms.measurements, []
        for f, name in enumerate(self.features if own else ()):
            cell = {
                "source": BEING_MEASURED,
                "unit": None,
                "unmeasured_variance": float(own.unmeasured[n, f]),
            }
            cell["unusual"] = int(self.unusual is not None and not np.isnan(self.unusual[n, f]))
            rows.append(self._row(name, own.measured, (n, f), cell))
        for g, (name, column) in enumerate(self.static.items()):
            value = column[n].item()
            cell = {"value": value, "source": "static" if value == value != "" else "missing"}
            rows.append(self._row(name, terms.static, (n, g), cell))
        rows.append(
            self._row("(bias)", own.intercept if own else terms.bias, (n,), {"source": "model"})
        )
        if terms.output_noise.noise_variance[n] or terms.output_noise.mean[n]:
            rows.append(self._row("(output noise)", terms.output_noise, (n,), {"source": "model"}))
        return rows

    def _row(
        self, name: str, term: Term, index: tuple[int, ...], cell: dict[str, Any]
    ) -> dict[str, Any]:
        row = {
            field: float(getattr(term, field)[index]) for field in _COLUMNS if field in Term._fields
        }
        sure = {
            "sure": int(row["low"] > 0 or row["high"] < 0),
            "sure_of": "other training cases"
            if self.sure_across_cohorts
            else "these training cases",
        }
        return {"feature": name, "unit": self.units.get(name), **sure, **row, **cell}

    def importance(self) -> list[dict[str, Any]]:
        """The inputs by their mean absolute contribution over the cases, largest first.

        `low` and `high` are a 95% interval of that mean; `sure` is the share of cases in which
        the input's own interval leaves out zero.
        """
        both, names = [self.terms.features, self.terms.static], [*self.features, *self.static]
        if own := self.terms.measurements:
            both.append(own.measured)
            names += [f"{name} ({BEING_MEASURED})" for name in self.features]
        sizes = np.abs(np.concatenate([term.mean for term in both], axis=1), dtype=float)
        sure = np.concatenate([term.sure for term in both], axis=1).mean(axis=0)
        mean = sizes.mean(axis=0)
        margin = 1.96 * sizes.std(axis=0) / math.sqrt(len(sizes) - 1 or math.nan)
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
