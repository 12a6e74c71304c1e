"""The default model: its reason is the real one, and its doubt has the right size."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import uajax
from experiments import corruptions
from tests.helpers import call
from uajax import UajaxError
from uajax.data import Events
from uajax.data.listing import ListingPreprocessor
from uajax.runs.explained import DOUBTED
from uajax.runs.reasons import SAME_COHORT

TEST, TRUTH = uajax.data.simulate(256, seed=6)


@cache
def _both(run):
    return run.predict(TEST), run.explain(TEST)


@pytest.fixture
def prediction(event_run):
    return _both(event_run)[0]


@pytest.fixture
def explained(event_run):
    return _both(event_run)[1]


def test_the_quick_importance_is_that_of_the_whole_explanation(event_run, explained):
    for by in ("input", "group"):
        quick = {row["feature"]: row for row in event_run.importance(TEST, by)}
        for row in explained.importance(by):
            found = quick.pop(row["feature"])
            assert found["group"] == row["group"]
            assert found["high"] == pytest.approx(row["high"], rel=1e-3)
            assert found["sure"] == pytest.approx(row["sure"], abs=5e-3)
        assert not quick


def planted(readings):
    return TRUTH.effects[readings.case, readings.time.astype(int), readings.variable] > 0


def test_the_terms_add_up_to_the_logit_in_every_sample(event_run):
    explained = event_run.explain(few := TEST.take(np.arange(8)), return_samples=True, samples=60)
    terms, own = explained.terms, explained.terms.measurements
    of_case = explained.readings.case[:, None] == np.arange(8)
    values = own.contributions.samples @ of_case.astype("f4")
    others = own.measured.samples.sum(-1) + terms.static.samples.sum(-1) + own.intercept.samples
    np.testing.assert_allclose(values + others, terms.logit.samples, atol=1e-3)
    np.testing.assert_allclose(values, terms.contributions.samples.sum(axis=(3, 4)), atol=1e-3)
    drawn = event_run.predict(few, return_samples=True, samples=60).logits
    np.testing.assert_allclose(drawn, terms.logit.samples, atol=1e-3)
    # Without samples, the summaries are those of a normal distribution, and say the same.
    quick, spread = _both(event_run)[1].terms.features, terms.features.weights_variance
    np.testing.assert_allclose(quick.mean[:8], terms.features.mean, atol=1e-3)
    assert np.median(quick.weights_variance[:8] / spread) == pytest.approx(1, abs=0.25)
    training = _both(event_run)[0].training_variance[:8]
    # The rest is of what the prototypes cannot express.
    assert np.all(np.abs(drawn.mean(axis=1).var(axis=0) / training - 0.7) < 0.29)


def test_a_cases_tables_list_its_readings_and_add_up_alike(explained):
    case = TEST.take([3])
    rows, steps = explained.measurements(case.ids[0]), explained.table(case.ids[0])
    listed = [(r["feature"], r["time"], r["value"]) for r in rows if r["source"] == "measured"]
    _, time, variable, value = case.events
    assert listed == sorted(zip(np.array(case.variables)[variable], time, value, strict=True))
    assert sum(row["source"] == "being measured" for row in rows) == 12
    for table in (rows, steps):
        assert sum(r["mean"] for r in table) == pytest.approx(
            explained.terms.logit.mean[3], abs=1e-3
        )
    assert {row["sure_of"] for row in rows} == {"other training cases"}
    assert SAME_COHORT not in explained.notes(case.ids[0])


def test_the_strongest_reading_is_a_planted_one_and_idle_variables_are_unsure(
    prediction, explained
):
    sizes, real = (
        np.abs(explained.terms.measurements.contributions.mean),
        planted(explained.readings),
    )
    riskiest = (explained.places(n) for n in np.argsort(-prediction.mean)[:25])
    assert np.mean([real[own[sizes[own].argmax()]] for own in riskiest]) >= 0.8
    sure, has_episode = explained.terms.features.sure, TRUTH.effects.any(axis=1)
    assert sure[:, ~has_episode.any(axis=0)].mean() < 0.15 and sure[has_episode].mean() > 0.5
    assert roc_auc_score(TEST.labels, prediction.mean) > 0.72


def test_a_model_of_steps_says_what_sure_leaves_out(run, unseen):
    explained = run.explain(unseen)
    assert explained.notes(unseen.ids[0]) == [SAME_COHORT]
    assert explained.table(unseen.ids[0])[0]["sure_of"] == "these training cases"
    with pytest.raises(UajaxError, match="--model events"):
        explained.measurements(unseen.ids[0])


def test_the_interval_is_made_of_its_three_variances(event_run, prediction):
    p = prediction
    whole = p.training_variance + p.readings_variance + p.unmeasured_variance
    plain = p.readings_variance < 0.01  # or else one side reaches further, to the other answer
    width = logit(p.high) - logit(p.low)
    np.testing.assert_allclose(width[plain], 3.29 * np.sqrt(whole[plain]), rtol=0.01)
    assert (
        plain.mean() > 0.9 and 0.8 < np.mean((p.low <= TRUTH.risk) & (TRUTH.risk <= p.high)) < 0.95
    )


def test_the_unmeasured_part_grows_as_a_record_is_thinned(event_run, prediction):
    thin = event_run.predict(corruptions.remove(TEST, 0.75))
    assert np.all(thin.unmeasured_variance > 1.3 * prediction.unmeasured_variance)


def test_the_unmeasured_part_lies_with_a_variable_that_matters_and_is_missing(event_run):
    kept = TEST.events.variable != TEST.variables.index("HR")
    with pytest.warns(uajax.UajaxWarning, match="no value of HR"):
        explained = event_run.explain(replace(TEST, events=TEST.events.where(kept)))
    largest = explained.terms.measurements.unmeasured.argmax(axis=1)
    assert {explained.features[f] for f in largest} == {"HR"}


def test_faults_that_training_never_drew_are_doubted_and_ignored(event_run, prediction, explained):
    damaged, struck = corruptions.with_faults(TEST, "decimal point moved")
    found = event_run.explain(damaged)
    intact = set(zip(*TEST.events, strict=True))
    faulty = [reading not in intact for reading in zip(*found.readings, strict=True)]
    assert (
        roc_auc_score(faulty, found.terms.measurements.sigma) > 0.9
    )  # some faults confirm each other
    believed, lost = (
        np.abs(event_run.predict(data).mean - prediction.mean).mean()
        for data in (damaged, replace(TEST, events=TEST.events.where(~struck)))
    )
    assert believed < 3 * lost < 0.04
    assert "Doubted, and mostly ignored" in " ".join(found.notes(TEST.ids[0]))
    doubted = explained.terms.measurements.fault_chance > DOUBTED
    assert doubted[planted(explained.readings)].mean() < 0.02


@pytest.mark.filterwarnings("ignore:.*check its unit")
def test_a_variable_in_the_wrong_unit_is_named(event_run, explained):
    _, _, variable, value = TEST.events
    value = np.where(variable == TEST.variables.index("Temp"), 1.8 * value + 32, value)
    fahrenheit = replace(TEST, events=TEST.events._replace(value=value))
    found = event_run.accepting_shift("Temp").explain(fahrenheit)
    assert (~np.isnan(found.unusual)).mean(axis=0) == pytest.approx(np.eye(12)[10], abs=0.02)
    assert found.notes(TEST.ids[0])[0].startswith("Temp is unlike the training data")
    assert np.isnan(explained.unusual).mean() > 0.995


def test_a_placeholder_in_the_training_data_hides_no_wrong_unit():
    x = np.random.default_rng(0).normal(120, 12, (400, 1, 1))
    x[:6] = 0
    options = {"steps": 1, "channels": (), "ranks": True, "static": False}
    fitted = ListingPreprocessor.fit(uajax.data.from_arrays(x), **options)
    found = fitted.unusual(uajax.data.from_arrays([[[16.0]], [[90.0]]]))
    np.testing.assert_array_equal(found.ravel(), [16, np.nan])


@settings(max_examples=4)
@given(st.integers(0, 2**32 - 1))
def test_a_case_is_predicted_the_same_beside_any_others_and_in_any_order(
    event_run, prediction, seed
):
    rng = np.random.default_rng(seed)
    data = TEST.take(chosen := rng.permutation(256)[:100])
    shuffled = data.events.where(rng.permutation(len(data.events.case)))
    found = event_run.predict(
        replace(data, events=shuffled.where(np.argsort(shuffled.case, kind="stable")))
    )
    for field in ("mean", "low", "high", "sigma"):
        np.testing.assert_allclose(
            getattr(found, field), getattr(prediction, field)[chosen], atol=2e-5
        )


def test_an_empty_and_a_very_long_record_change_nothing_for_the_rest(event_run, prediction):
    rest, count = TEST.events.where(TEST.events.case > 1), 2_000
    long = Events(
        np.ones(count, "i4"),
        np.linspace(0, 47, count),
        np.full(count, 3, "i4"),
        np.full(count, 80.0),
    )
    found = event_run.predict(
        replace(TEST, events=Events(*map(np.concatenate, zip(long, rest, strict=True))))
    )
    np.testing.assert_allclose(found.mean[2:], prediction.mean[2:], atol=2e-5)
    assert np.isfinite(found.high).all()
    assert found.unmeasured_variance[0] > 2 * np.median(found.unmeasured_variance)


def test_the_commands_write_intervals_and_a_row_for_each_reading(
    event_run, files, unseen, tmp_path
):
    uajax.save(folder := tmp_path / "run", event_run)
    out = tmp_path / "out.csv"

    def written(command, *flags):
        assert call(command, folder, files / "set-b", "--out", out, *flags) == 0
        return list(csv.DictReader(out.read_text("utf-8").splitlines()))

    rows, expected = written("predict"), event_run.predict(unseen)
    for name in ("low", "high", "training_variance", "readings_variance", "unmeasured_variance"):
        found = [float(row[name]) for row in rows]
        np.testing.assert_allclose(found, getattr(expected, name), atol=1e-3)
    assert np.mean([row["unusual"] == "" for row in rows]) > 0.9
    rows = written("explain", "--id", unseen.ids[1], "--by", "measurement")
    assert sum(row["source"] == "measured" for row in rows) == np.sum(unseen.events.case == 1)
    assert call("explain", folder, files / "set-b", "--out", out, "--by", "measurement") == 2
