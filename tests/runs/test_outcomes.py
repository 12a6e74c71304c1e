"""One contract for every kind of outcome, from a dataset to a report."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics

import uajax
from tests.helpers import TINY, prediction_of
from uajax import UajaxError, UajaxWarning
from uajax.data import TimedLabels, from_arrays
from uajax.decisions import UNKNOWN
from uajax.runs.defaults import default_preset
from uajax.runs.outcomes.base import Answers
from uajax.runs.outcomes.choosing import infer_outcome
from uajax.runs.outcomes.regression import Regression
from uajax.runs.predictions import write_predictions

SETTINGS = replace(TINY, ensemble=1, steps=4, epochs=12, penalty=1.0, hidden_size=2, samples=6)
SETTINGS = replace(SETTINGS, channels=("last", "measured"), sigma_weight=0.0, input_dropout=0.0)
# Between them they cover each outcome, both models, per-step labels and conformal sets.
RECIPES = {
    "multiclass": {"conformal": 0.2, "max_risk": 0.45, "model": "transformer"},
    "multilabel": {"calibrate": True},
    "regression": {"attention": "ua+"},
    "per-step": {},
}
every_outcome = pytest.mark.parametrize("name", RECIPES)
every_model = pytest.mark.parametrize("model", ["of steps", "events"])


def cohort(name, cases=400, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(cases, 10, 3)).cumsum(axis=1) / 2
    x = np.where(rng.random(signal.shape) < 0.2, np.nan, signal)
    final, ids = signal[:, -1], seed * 1000 + np.arange(cases)
    if name == "per-step":
        x[np.arange(10) >= rng.integers(2, 11, (cases, 1))] = np.nan
        labels = np.where(np.isnan(x).all(axis=2), np.nan, signal[..., 0] > 0)
        labels[:, 0] = signal[:, 0, 0] > 0
        return from_arrays(x, labels, ids=ids, per_step=True)
    if name == "multilabel":
        labels = np.where(rng.random(final.shape) < [0, 0.3, 0.6], np.nan, final > 0)
        return replace(from_arrays(x, labels, ids=ids), label_names=("a", "b", "c"))
    noisy = 500 + 20 * (final[:, 0] + 0.4 * rng.normal(size=cases))
    classes = np.array(["ward", "home", "=dead"])[final.argmax(axis=1)]
    return from_arrays(x, noisy if name == "regression" else classes, ids=ids)


@cache
def trained(name, model="of steps"):
    if model == "events":
        own = {key: value for key, value in RECIPES[name].items() if key != "model"}
        chosen = uajax.Settings(model="events", steps=4, samples=6, **own)
        return uajax.train(cohort(name), chosen, progress=False)
    return uajax.train(cohort(name), replace(SETTINGS, **RECIPES[name]), progress=False)


@every_model
@every_outcome
def test_it_learns_and_its_metrics_are_those_of_scikit_learn(name, model):
    run, test = trained(name, model), cohort(name, 200, seed=1)
    result, prediction, y = uajax.evaluate(run, test), run.predict(test), run.rows(test).labels
    p, known = prediction.mean, ~np.isnan(y)
    if name == "regression":
        expected = {"mae": metrics.mean_absolute_error(y, p), "r2": metrics.r2_score(y, p)}
        assert result["r2"] > 0.6 and result["interval_coverage"] == pytest.approx(0.9, abs=0.08)
        assert np.std((y - p) / prediction.scale) == pytest.approx(1, abs=0.25)
    elif name == "multiclass":
        auroc = metrics.roc_auc_score(y, p, multi_class="ovr")
        expected = {"auroc": auroc, "accuracy": np.mean(p.argmax(1) == y)}
        assert result["conformal"]["coverage"] > 0.7 and result["decisions"]["error"] < 0.45
    else:
        columns = zip(*(np.reshape(a, (len(y), -1)).T for a in (y, p, known)), strict=True)
        expected = {"auroc": np.mean([metrics.roc_auc_score(a[k], b[k]) for a, b, k in columns])}
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert result.get("auroc", 1) > 0.8
    assert all(result["intervals"][k][0] < result[k] < result["intervals"][k][1] for k in expected)


@every_model
@every_outcome
def test_it_is_saved_whole_declines_and_is_written_as_a_table(name, model, tmp_path):
    test = cohort(name, 200, seed=1)
    uajax.save(tmp_path, trained(name, model))
    run = uajax.load(tmp_path)
    prediction = run.predict(test)
    np.testing.assert_array_equal(prediction.mean, trained(name, model).predict(test).mean)
    assert np.all((prediction.low <= prediction.mean) & (prediction.mean <= prediction.high))
    write_predictions(tmp_path / "p.csv", run, test, prediction, sigma=True, precision=0.01)
    with (tmp_path / "p.csv").open() as file:
        rows = list(csv.DictReader(file))
    made = run.rule(prediction).ravel()
    assert [row["decision"] == "unknown" for row in rows] == (made == UNKNOWN).tolist()
    assert name == "multiclass" or 0.65 < np.mean(made != UNKNOWN) < 0.92
    second = {"multiclass": "probability_=dead", "multilabel": "label", "regression": "mean"}
    assert list(rows[0])[:2] == ["id", second.get(name, "time")]
    assert name != "multiclass" or "'=dead" in {row["decision"] for row in rows}


@every_model
@every_outcome
def test_the_terms_add_up_to_what_was_predicted_and_name_the_cause(name, model):
    run, test = trained(name, model), cohort(name, 200, seed=1)
    label = {"multiclass": "home", "multilabel": "b"}.get(name)
    draws = run.outcome.report_draws  # so that the report's program serves
    explained = run.explain(test, label=label, noise_samples=draws)
    drawn = run.predict(test, return_samples=True, noise_samples=draws).logits.mean(axis=(0, 1))
    expected = {
        "multiclass": lambda: drawn[:, 1] - drawn.mean(axis=1),
        "multilabel": lambda: drawn[:, 1],
        "regression": lambda: drawn[:, 0],
        "per-step": lambda: drawn[np.cumsum(np.bincount(run.rows(test).case)) - 1],
    }[name]()
    sums = [sum(row["mean"] for row in explained.table(case)) for case in test.ids[:20]]
    np.testing.assert_allclose(sums, expected[:20], atol=2e-3)
    assert explained.importance()[0]["feature"] == test.variables[bool(label)]
    uajax.report.plot_importance(ax := Figure().add_subplot(), explained)
    assert ax.get_title("right").endswith(f" of {label}" if label else ("risk", "prediction"))


def test_the_curves_keep_the_classes_apart(tmp_path):
    run, test = trained("multiclass"), cohort("multiclass", 200, seed=1)
    uajax.report.write_explanation(tmp_path / "curves.csv", run, test, by="value")
    rows = pd.read_csv(tmp_path / "curves.csv").query("against == 'value' and feature == 'x01'")
    curves = dict(iter(rows.groupby("target", sort=False)))
    assert list(curves) == [f"the chance of {name}" for name in run.names]
    for name, curve in zip(run.names, curves.values(), strict=True):
        share = np.mean(np.array(test.classes)[test.labels.astype(int)] == name)
        assert curve["cases"].sum() == 200
        assert np.average(curve["observed"], weights=curve["cases"]) == pytest.approx(share)
    home = curves["the chance of home"]
    assert home["mean"].corr(home["observed"]) > 0.8


@every_outcome
def test_the_report_tells_its_own_figures(name, tmp_path, visit):
    run, test = trained(name), cohort(name, 200, seed=1)
    test = replace(test, static={"Ward": np.array(["east", "west"] * 100)})
    uajax.report.write_report(tmp_path / "report.html", run, test)
    text, result = (tmp_path / "report.html").read_text("utf-8"), uajax.evaluate(run, test)
    assert all(f"{result[key]:.3f}" in text for key in result["intervals"])
    (page := visit(tmp_path / "report.html")).wait_for_selector("#map .tile")
    assert "Ward = west" in text and "What happened" in page.inner_text("#summary")
    assert page.texts("#path strong")[-1] in page.inner_text("#summary")
    assert " nan" not in page.inner_text("body").lower()


@every_model
def test_changing_the_future_leaves_every_earlier_prediction_alone(model):
    run, test = trained("per-step", model), cohort("per-step", 200, seed=1)
    events, rows, before = test.events, run.rows(test), run.predict(test)
    for now in (0, 3, 5):  # at the start, at a segment's end, and inside a later one
        later = events.time > now
        changed = events._replace(value=np.where(later, -events.value, events.value))
        for future in (changed, events.where(~later)):
            other = replace(test, events=future, timed=None)
            after, times = run.predict(other), run.rows(other)
            asked = rows.time <= np.minimum(now, np.bincount(times.case)[rows.case] - 1)
            for field in ("mean", "std", "sigma", "epistemic", "low"):
                own = getattr(after, field)[times.time <= now]
                np.testing.assert_allclose(own, getattr(before, field)[asked], atol=1e-6)
    flipped = run.predict(replace(test, events=changed))
    assert np.abs(flipped.mean - before.mean)[rows.time > 5].mean() > 0.1


def test_a_label_between_steps_gets_the_earlier_and_a_second_one_is_counted():
    run, case = trained("per-step"), cohort("per-step", 1, seed=1)
    timed = TimedLabels(np.zeros(3, int), np.array([0.9, 1.0, 1.5]), np.array([1.0, 0.0, 1.0]))
    with pytest.warns(UajaxWarning, match="left out 1 labels"):
        assert run.rows(replace(case, timed=timed)).labels[:2].tolist() == [1, 0]
    with pytest.raises(UajaxError, match=r"case 1000 spans .* mend its times"):
        run.predict(replace(case, timed=timed._replace(time=np.array([0, 1, 9e6]))))
    with pytest.raises(UajaxError, match="runs from hour 0"):
        run.explain(case, time=99)


@pytest.mark.parametrize(
    ("labels", "kind", "names"),
    [
        ([0, 1, 1], "binary", ()),
        ([1, 2, 2], "binary", ("1", "2")),
        (["b", "a", "a"], "binary", ("a", "b")),
        ([3, 1, 2], "multiclass", ("1", "2", "3")),
        ([0.5, 1, 2], "regression", ()),
        (range(11), "regression", ()),
    ],
)
def test_the_outcome_follows_from_the_labels(labels, kind, names):
    data = from_arrays(np.zeros((len(labels), 1, 1)), list(labels))
    outcome = infer_outcome(data, data.labels)
    assert (outcome.kind, outcome.names) == (kind, names)


def test_classes_are_matched_by_name_and_what_cannot_be_is_refused():
    run, x = trained("multiclass"), np.zeros((2, 10, 3))
    assert run.rows(from_arrays(x, ["WARD", "home"])).labels.tolist() == [2, 1]
    with pytest.raises(UajaxError, match="'gone' is none of the classes"):
        run.rows(from_arrays(x, ["gone", "home"]))
    with pytest.raises(UajaxError, match="max_risk does not apply to a regression"):
        uajax.train(cohort("regression"), replace(SETTINGS, max_risk=0.1))
    with pytest.raises(UajaxError, match="one label for each case"):
        run.rows(cohort("per-step", 2))


def test_the_labels_choose_the_preset():
    found = [default_preset(cohort(name, 50)) for name in RECIPES]
    assert found == ["default", "default", "regression", "per-step"]
    assert default_preset(from_arrays(np.ones((3, 2, 1)), [1, 2, 3]), "regression") == "regression"


@pytest.mark.parametrize(
    ("labels", "bounds"),
    [
        (np.linspace(-1, 5, 99), (-np.inf, np.inf)),
        (np.linspace(1, 5, 99), (0, np.inf)),
        (np.r_[np.nan, np.linspace(-1, 5, 99).clip(-0.2, 4)], (-0.2, 4)),
    ],
)
def test_intervals_end_where_the_labels_evidently_do(labels, bounds):
    answers = Answers(prediction_of(np.zeros(30))._replace(scale=np.ones(30)), np.ones(30), None)
    assert tuple(Regression().fit_sets(answers, 0.2, False, labels)[2:]) == bounds
