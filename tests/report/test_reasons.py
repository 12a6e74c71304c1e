"""Groups of inputs, trends, the path in words, and curves beside what was observed."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit

import uajax
from uajax import UajaxError, report
from uajax.data import Events, from_arrays
from uajax.data.grouping import find_groups, group_numbers
from uajax.data.preprocessing import Preprocessor
from uajax.runs.courses import Courses, in_trend

DATA, TRUTH = uajax.data.simulate(256, seed=6)


@pytest.fixture(scope="module")
def grouped(event_run):
    groups = [["MAP", "SysABP", "Age"]]
    return replace(event_run, preprocessor=replace(event_run.preprocessor, groups=groups))


@pytest.fixture(scope="module")
def explained(grouped):
    return grouped.explain(DATA)


def related(cases, seed=0):
    """x00 and x01 move together, x02 against them, and x03 and x04 on their own."""
    rng = np.random.default_rng(seed)
    shared, x = rng.normal(size=(cases, 1, 1)), rng.normal(size=(cases, 3, 5))
    x += 2 * shared * [1, 1, -1, 0, 0]
    x[rng.random(x.shape) < 0.3] = np.nan
    return from_arrays(x), shared.ravel()


def test_inputs_that_move_together_or_oppositely_are_grouped():
    data, shared = related(400)
    static = {"sex": np.where(shared > 0, "f", "m"), "age": np.arange(400.0)}
    names = [*data.variables, *static]
    assert find_groups(replace(data, static=static), names, None) == [["sex", "x00", "x01", "x02"]]
    assert find_groups(data, ["x00", "x03"], None) == []
    rhythms = replace(data, variables=("a", "b", "c", "rhythm=AF", "rhythm=sinus"))
    assert find_groups(rhythms, rhythms.variables, None)[1] == ["rhythm=AF", "rhythm=sinus"]
    assert group_numbers(["a", "b", "c", "d"], [["d", "b", "gone"]]).tolist() == [1, 0, 2, 0]


def test_a_code_counts_by_how_often_it_was_recorded():
    data, shared = related(400)
    x = np.where(shared[:, None] > [0, 0.5, 1], 1, np.nan)
    data = from_arrays(np.stack([x, shared[:, None].repeat(3, axis=1)], axis=2))
    assert find_groups(data, data.variables, None) == [["x00", "x01"]]


def test_a_variable_that_is_missing_when_another_is_high_is_grouped_with_it():
    x = np.random.default_rng(0).normal(size=(400, 1, 3))
    x[x[:, 0, 0] > 0, :, 1] = np.nan
    data = from_arrays(x)
    assert find_groups(data, data.variables, None) == [["x00", "x01"]]


@given(st.integers(2, 30), st.integers(0, 1000))
def test_chance_groups_nothing_in_a_small_cohort(cases, seed):
    data = from_arrays(np.random.default_rng(seed).normal(size=(cases, 2, 12)))
    assert find_groups(data, data.variables, None) == []


def test_the_groups_are_fitted_with_the_preprocessing_and_saved_with_it():
    options = {"steps": 3, "channels": ["mean"], "ranks": True, "static": True}
    saved = json.dumps(Preprocessor.fit(related(200)[0], **options).to_json())
    assert Preprocessor.from_json(json.loads(saved)).groups == [["x00", "x01", "x02"]]


def test_a_groups_term_is_the_exact_sum_with_an_interval_of_its_own(grouped):
    case = DATA.take([0])
    explained = grouped.explain(case, return_samples=True)
    terms, (bias, *rows) = explained.terms, explained.groups(case.ids[0])
    f, g = [*map(explained.features.index, ["MAP", "SysABP"])], [*explained.static].index("Age")
    drawn = (terms.features.samples + terms.measurements.measured.samples)[..., 0, f].sum(axis=-1)
    drawn += terms.static.samples[..., 0, g]
    row = next(row for row in rows if row["group"] == "MAP + SysABP + Age")
    assert row["mean"] == pytest.approx(drawn.mean(), abs=1e-4)
    assert 0.85 <= np.mean((row["low"] - 1e-4 <= drawn) & (drawn <= row["high"] + 1e-4)) <= 0.96
    assert bias["mean"] + sum(row["mean"] for row in rows) == pytest.approx(
        terms.logit.mean[0], abs=1e-4
    )
    assert np.all(np.diff([abs(row["mean"]) for row in rows]) <= 0)
    parts = pd.DataFrame(explained.measurements(case.ids[0])).groupby("group")
    np.testing.assert_allclose(parts["mean"].sum(), parts["group_mean"].first(), atol=1e-4)


def test_importance_by_group_lets_members_cancel(explained):
    by_group = {row["feature"]: row["importance"] for row in explained.importance("group")}
    members = [row for row in explained.importance() if row["group"] == "MAP + SysABP + Age"]
    assert len(members) == 5 and "MAP" not in by_group
    assert by_group["MAP + SysABP + Age"] < sum(row["importance"] for row in members)


def test_the_path_leads_from_the_usual_risk_to_the_stated_one(grouped, explained, tmp_path):
    risks = grouped.predict(DATA).mean
    case, risk = DATA.ids[risks.argmax()], risks.max()
    path, rows = explained.path(case, risk), explained.groups(case)
    sums = expit(np.cumsum([row["mean"] for row in rows]))
    shown = [float(figure.strip("<>%")) / 100 for _, figure in path]
    np.testing.assert_allclose(shown[1:8], sums[:7], atol=0.0051)
    together = next(k for k, (words, _) in enumerate(path) if "smaller reasons" in words)
    assert shown[together] == pytest.approx(sums[-1], abs=0.0051)
    assert path[0][0].startswith("The usual risk") and shown[-1] == pytest.approx(risk, abs=0.0051)
    assert shown[0] == pytest.approx(risks.mean(), abs=0.04)
    assert path[2][0] == f"{rows[1]['seen']}: raises it"
    assert explained.path(case, 0.5)[-1] == (explained.wording.last_step, "50%")
    report.write_explanation(tmp_path / "case.txt", grouped, DATA, case)
    text = (tmp_path / "case.txt").read_text("utf-8")
    assert path[2][0] in text and f"Risk of mortality: {path[-1][1]} " in text


def test_a_run_without_its_average_does_not_call_the_typical_case_usual(explained):
    path = replace(explained, averages={}).path(DATA.ids[0])
    assert path[0][0].startswith("The risk if every input had its usual value")
    assert path[1:] == explained.path(DATA.ids[0])[2:]


def test_what_was_seen_is_told_with_names_units_and_trends(grouped):
    hr, lactate, breaths = map(DATA.variables.index, ("HR", "Lactate", "RespRate"))
    readings = [
        (0, 1.0, hr, 80.0),
        (0, 20.0, hr, 120.0),
        (0, 40.0, hr, 150.0),
        (0, 9.0, lactate, 7.5),
        *((0, hour, breaths, 10 + hour / 6) for hour in range(0, 48, 8)),
    ]
    case = replace(
        DATA.take([0]),
        events=Events(*map(np.array, zip(*readings, strict=True))),
        category_names={"Gender": {"0": "a name", "1": "a name"}},
    )
    seen = {row["group"]: row["seen"] for row in grouped.explain(case).groups(case.ids[0])}
    assert seen["HR"].startswith("HR rose from 80 to 150 /min (usual ")
    assert re.search(r"rose from .* \(still below the usual ", seen["RespRate"])
    assert seen["Lactate"].startswith("Lactate ") and "7.5 mmol/L" in seen["Lactate"]
    assert (seen["Gender"], seen["Temp"]) == ("Gender = a name", "Temp never measured")


@pytest.mark.filterwarnings("ignore:.*check its unit")
@pytest.mark.parametrize(("factor", "is_a_unit"), [(4, False), (90, True)])
def test_a_real_extreme_is_not_told_to_check_its_unit(grouped, factor, is_a_unit):
    case = DATA.take([0])
    is_lactate = case.events.variable == DATA.variables.index("Lactate")
    value = np.where(is_lactate, 2.5 * factor, case.events.value)
    case = replace(case, events=case.events._replace(value=value))
    (reason,) = grouped.decide(case, grouped.predict(case)).reasons
    notes = " ".join(grouped.explain(case).notes(case.ids[0]))
    assert "its Lactate lies far outside" in reason and "Lactate is unlike the training" in notes
    assert ("unit" in reason + notes) == is_a_unit


def test_a_course_is_the_same_in_any_order():
    time, value = np.array([8.0, 0, 1, 4, 3]), np.array([5.0, 1, 2, 9, 7])
    found = Courses.of(Events(np.array([0, 0, 0, 0, 1]), time, np.zeros(5, int), value), 3, 1)
    expected = [[4, 4.25, 1, 9, 5, 1.5, 5], [1, 7, 7, 7, 7, np.nan, np.nan], [0, *[np.nan] * 6]]
    np.testing.assert_array_equal(np.concatenate(found, axis=1), expected)


@pytest.mark.parametrize(
    ("values", "contributions", "starts"),
    [
        ([3, 4, 3], [-0.3, 0.1, 0.9], [True, False, False]),  # low early lowers, low late raises
        ([3, 9, 15], [-0.3, 0.0, -0.5], [True, False, False]),  # a recovery
        ([3, 9, 15], [0.8, 0.0, -0.2], [False, False, False]),  # low is bad at any time
        ([3, 9, 15], [0.8, 0.0, 0.3], [False, False, False]),  # an early episode
    ],
)
def test_early_readings_that_work_only_as_a_difference_are_a_trend(values, contributions, starts):
    readings = Events(np.zeros(3, int), np.arange(3.0), np.zeros(3, int), np.array(values, float))
    assert in_trend(readings, np.array(contributions), np.array([13.0]), 1).tolist() == starts


def test_the_curves_show_the_planted_directions_beside_the_observed_rate(explained):
    rows = pd.DataFrame(explained.curves())
    curve = dict(iter(rows[rows["against"] == "value"].groupby("feature")))
    assert curve["Lactate"].iloc[-1]["low"] > 0 > curve["Lactate"].iloc[0]["mean"]
    assert curve["MAP"].iloc[0]["mean"] > 0 and curve["MAP"]["at"].is_monotonic_increasing
    idle = curve[DATA.variables[np.argmin(TRUTH.effects.any(axis=(0, 1)))]]
    assert (idle["low"] < 0).all() and (idle["high"] > 0).all()
    oldest = np.argsort(-DATA.static["Age"], kind="stable")[: curve["Age"].iloc[-1]["cases"]]
    assert curve["Age"].iloc[-1]["observed"] == pytest.approx(DATA.labels[oldest].mean())
    assert curve["Age"]["cases"].sum() == len(DATA) and not curve["Lactate"]["disagrees"].any()
    assert set(rows["against"]) >= {"value", "trend", "category"} and rows["cases"].min() >= 20


def test_a_curve_marks_where_it_disagrees_with_what_was_observed(explained):
    total = explained.totals[:, explained.features.index("Lactate")]
    contrary = replace(explained, observed=1.0 * (total < np.median(total)))
    rows = [r for r in contrary.curves() if (r["feature"], r["against"]) == ("Lactate", "value")]
    assert rows[-1]["disagrees"] and rows[-1]["observed"] == 0 < rows[-1]["mean"]
    report.plot_learnt(ax := Figure().add_subplot(), contrary, "Lactate")
    is_grey = [len(set(bar.get_edgecolor()[:3])) == 1 for bar in ax.containers[0]]
    assert is_grey[-len(rows) :] == [row["disagrees"] for row in rows]
    unlabelled = replace(explained, observed=np.full(len(DATA), np.nan))
    assert not any(row["disagrees"] for row in unlabelled.curves())
    report.plot_learnt(Figure().add_subplot(), unlabelled, "Lactate", against="trend")


def test_a_curve_has_what_was_predicted_for_its_cases(explained):
    rows = [row for row in explained.curves(explained.observed) if row["feature"] == "Lactate"]
    assert [row["predicted"] for row in rows] == pytest.approx([row["observed"] for row in rows])


def test_an_extreme_that_goes_with_the_opposite_outcome_is_shown_as_an_offset(
    grouped, explained, visit, tmp_path
):
    k = explained.features.index("Lactate")
    highest = np.nan_to_num(explained.courses.highest[:, k])
    n = np.where(highest >= np.sort(highest)[-20], explained.totals[:, k], -np.inf).argmax()
    case = DATA.ids[n]
    (reason,) = (words for words, _ in explained.path(case) if words.startswith("Lactate"))
    assert reason.endswith("raises it")

    contrary = replace(DATA, labels=1.0 * (highest < np.median(highest)))
    report.write_report(tmp_path / "report.html", grouped, contrary)
    page = visit(tmp_path / "report.html", f"#case={case}")
    (reason,) = (words for words in page.texts("#path span") if words.startswith("Lactate"))
    told = re.search(r"offset.* the (\d+) cases with (Lactate ≥ (\S+) mmol/L), 0% had", reason)
    assert int(told[1]) == np.sum(highest >= float(told[3])) and "raise" not in reason
    assert any(row.startswith(f"{told[2]}\t0.0%") for row in page.texts("#offsets tr"))
    assert any(told[2] in name for name in page.texts("summary:has(.offset) .name"))
    assert page.all('.chart[aria-label*="Lactate"] .mark.offset')


def test_a_table_of_importance_needs_no_plotting():
    code = "import sys, uajax.report.explanation; print({'matplotlib', 'jinja2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_few_cases_give_no_curve(grouped, tmp_path):
    with pytest.raises(UajaxError, match="too few cases for a curve; give at least 40"):
        report.write_explanation(tmp_path / "a.png", grouped, DATA.take(np.s_[:39]), by="value")
