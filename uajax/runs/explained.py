"""An explanation in the data's own terms: names, units, hours, and what was really measured."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from uajax.core.explanation import Explanation
from uajax.core.summaries import Term
from uajax.data.dataset import Dataset, Events
from uajax.data.options import from_hours
from uajax.data.preprocessing import Preprocessor
from uajax.errors import UajaxError, name_some
from uajax.ops.doubt import DOUBTED
from uajax.runs import learnt, reasons
from uajax.runs.courses import Courses, in_trend
from uajax.runs.extremes import Extreme, find_extremes
from uajax.runs.learnt import BEING_MEASURED
from uajax.runs.outcomes.base import Words

_OF_GROUP = ("group", "group_mean", "group_low", "group_high")
_COLUMNS = (
    *("feature", "time", "mean", "low", "high", "sign_share", "sure"),
    *("time_end", "value", "unit", "source", "attention", "mu", "sigma"),
    *("weights_variance", "noise_variance", "ensemble_variance", "sure_of"),
    *_OF_GROUP,
)
_BY_MEASUREMENT = (
    *("feature", "time", "value", "unit", "mean", "low", "high", "sign_share", "sure", "sigma"),
    *("fault_chance", "attention", "source", "unmeasured_variance", "unusual", "sure_of"),
    *("in_trend", *_OF_GROUP),
)
_BY_GROUP = ("group", "seen", "mean", "low", "high", "sign_share", "sure", "so_far", "sure_of")
_NAMED_MEMBERS = 4
_MANY_HOURS = 1_000
Row = dict[str, str | float | None]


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
        wording: how the outcome is spoken of.
        link: gives the risk, or the prediction, that a sum of contributions stands for.
        group_of: [F + G], the group of each variable and then each static input, as an index into
            `terms.groups`. Inputs that moved together in the training data share one.
        titles: [F + G], the inputs' names, with those of categories in place of their codes.
        static_texts: each static input's values in words, [G][N].
        observed: [N], what happened, as 0 or 1 for the target or as a real value; NaN if unknown.
        observed_weights: [N], what each of those counts for, to make up for censoring.
        time_unit: the unit in which pictures and sentences give times. The fields are in hours.
        at: [N], the hour of the explained prediction, if there is one at each step.
        readings: the measurements that `terms.measurements` are of, if the model attends to them.
            Their `variable` is an index into `features`.
        usual: [F, 3], each variable's 2.5, 50 and 97.5% quantiles in training.
        unusual: [N, F], a variable's median in a case where it is unlike that of the training
            cases, else NaN; if the model attends to measurements.
        sure_across_cohorts: whether the intervals allow for having trained on other patients, as
            those of the Laplace posterior do. If not, "sure" says less than it seems to.
        averages: for a target, the mean risk or prediction of the training cases, if it is known.
        stated: [N], each case's risk or prediction of its target, if it was given.
        extremes: the values that go with another outcome than usual. By default they are found
            among these cases.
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
    wording: Words
    link: Callable[[np.ndarray], np.ndarray]
    group_of: np.ndarray
    titles: tuple[str, ...]
    static_texts: tuple[list[str], ...]
    observed: np.ndarray
    observed_weights: np.ndarray
    time_unit: str
    usual: np.ndarray
    at: np.ndarray | None
    readings: Events | None = None
    unusual: np.ndarray | None = None
    sure_across_cohorts: bool = False
    averages: Mapping[str, float] = field(default_factory=dict)
    stated: np.ndarray | None = None
    extremes: Sequence[Extreme] | None = None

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
        static = {name: data.static.get(name, unknown) for name in preprocessor.descriptors}
        is_long = preprocessor.hours > _MANY_HOURS  # as dates often are, which have no unit
        return cls(
            terms=terms,
            ids=data.ids,
            features=tuple(preprocessor.scales),
            hours=np.arange(-steps, 1) * clock.step if clock else hours,
            static=static,
            titles=(*(_title(data, name) for name in preprocessor.scales), *static),
            static_texts=tuple(_texts(data, *pair) for pair in static.items()),
            time_unit="days" if is_long and data.time_unit == "hours" else data.time_unit,
            units=data.units,
            usual=np.array([scale[2:] for scale in preprocessor.scales.values()]),
            at=clock.start + clock.step * (lengths - 1) if clock else None,
            **fields,
        )

    @property
    def scale_name(self) -> str:
        """What the contributions add up to, such as the "logit" or the "prediction" itself."""
        return self.wording.scale

    def index(self, case_id: str) -> int:
        """The row of the case with this id."""
        return find_case(self.ids, case_id)

    def groups(self, case_id: str) -> list[Row]:
        """One case's terms with a row for the bias, and then for each group, strongest first.

        A group's `mean`, `low` and `high` are those of the sum of all its members' terms. `seen`
        says in words what the case had, and `so_far` is the risk or prediction up to that row.
        """
        n, rows = self.index(case_id), []
        for g in self.ranked_groups[n]:
            cell = {"group": self.group_names[g], "seen": reasons.group_text(self, n, g)}
            rows.append(self._row(self.terms.groups, (n, g), cell))
        rows.insert(0, self._row(self.intercept, (n,), {"group": "(bias)"}))
        for row, figure in zip(rows, self.so_far[n].tolist(), strict=True):
            row["so_far"] = figure
        rows += [row | {"group": row["feature"]} for row in self._noise_rows(n)]
        return [{name: row.get(name) for name in _BY_GROUP} for row in rows]

    def path(self, case_id: str, stated: float | None = None) -> list[tuple[str, str]]:
        """From the usual risk through a case's main reasons: words, and the risk after them.

        With `stated`, the case's mean from `Run.predict`, the last step leads to that.
        """
        return reasons.path(self, self.index(case_id), stated)

    def table(self, case_id: str) -> list[Row]:
        """One case's terms as rows, whose `mean`s add up to its mean logit or prediction."""
        n, terms = self.index(case_id), self.terms
        rows, hours = [], self.hours + (0 if self.at is None else self.at[n])
        for f in range(len(self.features)):
            for t, value in enumerate(self.values[n, :, f].tolist()):
                if self.at is not None and not terms.weights.mean[n, t]:
                    continue  # before the segment began
                source = "missing" if math.isnan(value) else "imputed"
                cell = {
                    "time": self._in_table(hours[t]),
                    "time_end": self._in_table(hours[t + 1]),
                    "value": value,
                    "source": "measured" if self.measured[n, t, f] else source,
                    "attention": float(terms.weights.mean[n, t]),
                    "mu": float(terms.mu[n, t]),
                    "sigma": float(terms.sigma[n, t]),
                }
                rows.append(self._row(terms.contributions, (n, t, f), cell | self._about(n, f)))
        if self.at is not None and self.readings is not None:
            earliest = self.readings.time[self.places(n)].min(initial=hours[0])
            for row in rows:  # the first step holds all that came before it
                row["time"] = float(earliest) if row["time"] == hours[0] else row["time"]
        return [{name: row.get(name) for name in _COLUMNS} for row in rows + self._other_rows(n)]

    def measurements(self, case_id: str) -> list[Row]:
        """One case's terms with a row for each reading; the `mean`s add up as those of `table` do.

        A reading's row has its `time`, `value`, contribution (`mean`, `low`, `high`), `sigma` and
        `fault_chance`. After them come each variable's term of being measured, with the
        `unmeasured_variance` that measuring it more could remove, the static inputs and the bias.
        """
        n, terms, readings = self.index(case_id), self.terms.measurements, self.readings
        places, rows = self.places(n), []
        assert readings is not None
        for i in places[np.lexsort((readings.time[places], readings.variable[places]))]:
            cell: Row = {
                "time": self._in_table(readings.time[i]),
                "value": float(readings.value[i]),
                "source": "measured",
                "sigma": float(terms.sigma[i]),
                "fault_chance": float(terms.fault_chance[i]),
                "attention": float(terms.weights[i]),
                "in_trend": int(self.in_trend[i]),
            }
            rows.append(
                self._row(terms.contributions, (i,), cell | self._about(n, readings.variable[i]))
            )
        return [
            {name: row.get(name) for name in _BY_MEASUREMENT} for row in rows + self._other_rows(n)
        ]

    def importance(self, by: str = "input") -> list[Row]:
        """Each "input" or "group" by its mean absolute contribution over the cases, largest first.

        `low` and `high` are a 95% interval of that mean; `sure` is the share of cases in which
        its own interval leaves out zero.
        """
        return [row._asdict() for row in learnt.importance([self], by)]

    def curves(self, stated: np.ndarray | None = None) -> list[Row]:
        """What the model learnt, as rows. Cases are binned by an input's level, and by its trend.

        A bin has the `mean` contribution of the input and of its group, and the `observed` outcome
        of its `cases`, which are at least 20. Cases with different `targets` are kept apart.
        With `stated` [N], the means from `Run.predict`, it also has what was `predicted` for them.
        """
        cases = self if stated is None else replace(self, stated=stated)
        return [point._asdict() for point in learnt.curves([cases])]

    def notes(self, case_id: str) -> list[str]:
        """What a reader of one case should be told beside its terms, a sentence each."""
        return reasons.notes(self, self.index(case_id))

    def places(self, n: int) -> np.ndarray:
        """Where case n's measurements are in `readings`."""
        if self.readings is None:
            raise UajaxError(
                "this model attends to steps, not to measurements; explain it by step, or train "
                "with --model events"
            )
        return np.arange(*np.searchsorted(self.readings.case, np.array([n, n + 1], np.int32)))

    def title_of(self, name: str) -> str:
        """An input's name for a reader. One that only another model has keeps its own."""
        return self.titles[self.inputs.index(name)] if name in self.inputs else name

    def with_unit(self, name: str) -> str:
        """An input's title, with its unit."""
        title = self.title_of(name)
        return f"{title} ({unit})" if (unit := self.units.get(name)) else title

    def when(self, hour: float) -> str:
        """A time for a reader, such as "day 30"."""
        return f"{self.time_unit[:-1]} {reasons.value_text(from_hours(hour, self.time_unit))}"

    def at_text(self, n: int) -> str:
        """Such as " at hour 30", if there is a prediction at each step."""
        return "" if self.at is None else f" at {self.when(self.at[n])}"

    def with_extremes(self, extremes: Sequence[Extreme]) -> "Explained":
        """The same cases, told beside the extremes of others."""
        told = replace(self, extremes=extremes)
        vars(told)["courses"] = self.courses  # which would take long to find again
        return told

    def _in_table(self, hour: float) -> float:
        return float(hour if self.wording.in_hours else from_hours(hour, self.time_unit))

    def members_by_push(self, n: int, g: int) -> list[int]:
        """A group's inputs, first those that push case n furthest in the group's direction."""
        direction = self.terms.groups.mean.item(n, g)
        return sorted(self.members[g].tolist(), key=lambda k: -direction * self.totals.item(n, k))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The variables, and then the static inputs."""
        return (*self.features, *self.static)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """Each group's inputs."""
        return [np.flatnonzero(self.group_of == g) for g in range(self.group_of.max() + 1)]

    @cached_property
    def group_names(self) -> list[str]:
        """Such as "BUN + Creatinine"."""
        names = []
        for members in self.members:
            titles = [self.titles[k] for k in members]
            if len(titles) > _NAMED_MEMBERS:
                titles[_NAMED_MEMBERS - 1 :] = [f"{len(titles) - _NAMED_MEMBERS + 1} more"]
            names.append(" + ".join(titles))
        return names

    @property
    def intercept(self) -> Term:
        """[N], the term that no input accounts for."""
        return self.terms.measurements.intercept if self.terms.measurements else self.terms.bias

    @cached_property
    def being_measured(self) -> np.ndarray:
        """[N, F], the mean term of whether, how often and how lately a variable was measured."""
        terms = self.terms.measurements
        return terms.measured.mean if terms else np.zeros_like(self.terms.features.mean)

    @cached_property
    def totals(self) -> np.ndarray:
        """[N, F + G], the mean of all that each input contributes."""
        return np.c_[self.terms.features.mean + self.being_measured, self.terms.static.mean]

    @cached_property
    def ranked_groups(self) -> np.ndarray:
        """[N, groups], each case's groups, strongest first."""
        return np.argsort(-np.abs(self.terms.groups.mean), axis=1, kind="stable")

    @cached_property
    def so_far(self) -> np.ndarray:
        """[N, 1 + groups], the figure without any contribution, and after each ranked group."""
        ranked = np.take_along_axis(self.terms.groups.mean, self.ranked_groups, axis=1)
        return self.link(np.c_[self.intercept.mean, ranked].cumsum(axis=1))

    @cached_property
    def doubted(self) -> np.ndarray:
        """[M], the readings that may well be faults."""
        return self.terms.measurements.fault_chance > DOUBTED

    @cached_property
    def ignored(self) -> np.ndarray:
        """[M], those of them that the model mostly does without."""
        return self.doubted & (self.terms.measurements.trust < 0.5)

    @cached_property
    def in_trend(self) -> np.ndarray:
        """[M], the early readings whose contribution makes sense only beside the later ones."""
        assert self.readings is not None
        means = self.terms.measurements.contributions.mean
        return in_trend(self.readings, means, self.usual[:, 1], len(self.ids))

    @cached_property
    def trends(self) -> np.ndarray:
        """[N, F], the variables that have such readings."""
        found = np.zeros(self.terms.features.mean.shape, bool)
        if self.readings is not None:
            found[self.readings.case[self.in_trend], self.readings.variable[self.in_trend]] = True
        return found

    @cached_property
    def courses(self) -> Courses:
        """Of the readings that are believed, or of the measured steps."""
        if self.readings is None:
            case, step, variable = cells = self.measured.nonzero()
            readings = Events(case, self.hours[step], variable, self.values[cells])
        else:
            readings = self.readings.where(~self.ignored)
        return Courses.of(readings, len(self.ids), len(self.features))

    @cached_property
    def extremes_reached(self) -> list[dict[int, list[Extreme]]]:
        """For each case, the extremes that it reached, by variable."""
        reached: list[dict[int, list[Extreme]]] = [{} for _ in self.ids]
        for extreme in find_extremes([self]) if self.extremes is None else self.extremes:
            if extreme.feature in self.features:
                k = self.features.index(extreme.feature)
                cases = extreme.holds_in(self.courses, k) & (self.targets == extreme.target)
                for n in np.flatnonzero(cases).tolist():
                    reached[n].setdefault(k, []).append(extreme)
        return reached

    def _other_rows(self, n: int) -> list[Row]:
        terms, rows = self.terms.measurements, []
        for f in range(len(self.features) if terms else 0):
            cell = {
                "source": BEING_MEASURED,
                "unit": None,
                "unmeasured_variance": float(terms.unmeasured[n, f]),
            }
            cell["unusual"] = int(self.unusual is not None and not np.isnan(self.unusual[n, f]))
            rows.append(self._row(terms.measured, (n, f), self._about(n, f) | cell))
        for g, column in enumerate(self.static.values()):
            value, about = column[n].item(), self._about(n, len(self.features) + g)
            cell = {"value": value, "source": "static" if value == value != "" else "missing"}
            rows.append(self._row(self.terms.static, (n, g), about | cell))
        rows.append(self._row(self.intercept, (n,), {"feature": "(bias)", "source": "model"}))
        return rows + self._noise_rows(n)

    def _noise_rows(self, n: int) -> list[Row]:
        noise, cell = self.terms.output_noise, {"feature": "(output noise)", "source": "model"}
        return [self._row(noise, (n,), cell)] if noise.noise_variance[n] or noise.mean[n] else []

    def _about(self, n: int, k: int) -> Row:
        """An input's name and unit, and its group's term."""
        name, g = self.inputs[k], self.group_of[k]
        group = (self.group_names[g], *(float(column[n, g]) for column in self.terms.groups[:3]))
        about = {"feature": name, "unit": self.units.get(name)}
        return about | dict(zip(_OF_GROUP, group, strict=True))

    def _row(
        self, term: Term, index: tuple[int, ...], cell: Mapping[str, str | float | None]
    ) -> Row:
        row = {name: float(getattr(term, name)[index]) for name in _COLUMNS if name in Term._fields}
        sure_of = f"{'other' if self.sure_across_cohorts else 'these'} training cases"
        return {"sure": int(row["low"] > 0 or row["high"] < 0), "sure_of": sure_of, **row, **cell}


def _title(data: Dataset, name: str) -> str:
    """A category of a series is a variable of its own, named as in "rhythm=2"."""
    series, _, value = name.rpartition("=")
    return f"{series}={data.category_name(series, value)}" if series else name


def _texts(data: Dataset, name: str, column: np.ndarray) -> list[str]:
    values, place = np.unique(column, return_inverse=True)
    is_named = name in data.category_names
    texts = [
        data.category_name(name, value) if is_named and value == value else value
        for value in values.tolist()
    ]
    return np.array([reasons.value_text(text) for text in texts])[place].tolist()


def find_case(ids: np.ndarray, case_id: str, source: str | None = None) -> int:
    """The position of an id."""
    found = np.flatnonzero(ids == str(case_id))
    if not found.size:
        message = f"no case has the id {case_id!r}; the ids are {name_some(ids)}"
        raise UajaxError(message, path=source)
    return int(found[0])
