import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import uajax
from tests.helpers import TINY, assert_trees_equal, prediction_of
from uajax import Settings, UajaxError, UajaxWarning
from uajax.decisions import UNKNOWN
from uajax.runs.evaluation import assess


def train(data, out=None, *, settings=TINY, **options):
    return uajax.train(data, settings, out=out, progress=False, **options)


def content(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_same_seed_gives_the_same_bytes(cohort, run_folder, tmp_path):
    train(cohort, tmp_path / "same")
    assert content(tmp_path / "same") == content(run_folder)
    train(cohort, tmp_path / "other", settings=replace(TINY, seed=1))
    assert content(tmp_path / "other").keys() != content(run_folder).keys()


def test_two_epochs_and_two_resumed_ones_equal_four(cohort, run_folder, tmp_path):
    train(cohort, tmp_path, settings=replace(TINY, epochs=2))
    epochs = []
    train(cohort, tmp_path, resume=True, callback=lambda progress: epochs.append(progress.epoch))
    assert epochs == [3, 4] and content(tmp_path) == content(run_folder)


def test_a_run_is_never_replaced_or_continued_by_mistake(cohort, run_folder):
    before = content(run_folder)
    with pytest.raises(UajaxError, match="other validation cases"):
        train(
            cohort.take(np.s_[:192]), run_folder, validation=cohort.take(np.s_[192:]), resume=True
        )
    with pytest.raises(UajaxError, match="--overwrite"):
        train(cohort, run_folder)
    with pytest.raises(UajaxError, match=r"was trained with dropout 0\.2"):
        train(cohort, run_folder, settings=replace(TINY, dropout=0.5), resume=True)
    with pytest.raises(UajaxError, match="other cases or labels"):
        train(replace(cohort, labels=1 - cohort.labels), run_folder, resume=True)
    assert content(run_folder) == before


def test_a_training_stopped_before_its_first_epoch_is_resumed_and_not_mistaken(
    cohort, run_folder, tmp_path, monkeypatch
):
    shutil.copytree(run_folder, tmp_path, dirs_exist_ok=True)
    other = replace(TINY, dropout=0.5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uajax.core.loop.map_in_threads", Mock(side_effect=KeyboardInterrupt))
        train(cohort, tmp_path, settings=other, overwrite=True)
    with pytest.warns(UajaxWarning, match="from before a training"):
        assert uajax.load(tmp_path).settings.dropout == 0.2
    train(cohort, tmp_path, settings=other, resume=True)
    assert uajax.load(tmp_path).settings.dropout == 0.5
    with pytest.warns(UajaxWarning, match="nothing to resume"):
        train(cohort, tmp_path / "mistyped", resume=True)


def test_members_keep_the_epoch_with_the_best_mean_and_rescaling_is_a_line(cohort, run, unseen):
    best = np.argmin(run.history.validation_loss.mean(axis=1))
    assert (
        run.history.best_epoch.tolist() == [best] * 2 and (run.state.step == 3 * (best + 1)).all()
    )
    plain = train(cohort, settings=replace(TINY, rescale=False))
    before, after = (r.predict(unseen, return_samples=True).logits.ravel() for r in (plain, run))
    line = np.polyfit(before, after, 1)
    np.testing.assert_allclose(np.polyval(line, before), after, atol=1e-4)
    assert abs(line[0] - 1) > 1e-3


def test_a_stay_is_predicted_alike_alone_and_among_others(run, unseen):
    together = run.predict(unseen).mean
    np.testing.assert_allclose(run.predict(unseen.take([7])).mean, together[[7]], atol=1e-6)
    backwards = run.predict(unseen.take(np.s_[::-1])).mean
    np.testing.assert_allclose(backwards, together[::-1], atol=1e-6)
    assert not np.array_equal(run.predict(unseen, seed=1).mean, together)


def test_held_out_cases_touch_nothing_but_the_guarantees(cohort):
    settings = replace(TINY, max_risk=0.45, conformal=0.2, calibrate=True, ensemble=1)
    run = train(cohort, settings=settings)
    subjects = run.provenance["subjects"]
    held = np.isin(cohort.ids, subjects["holdout"])
    assert held.sum() == 60 and not {*subjects["holdout"]} & {*subjects["fitted"]}
    assert run.temperature != 1 and run.provenance["rule"]["error"] < 0.45
    events = cohort.events._replace(value=cohort.events.value * (1 + held[cohort.events.case] / 50))
    spoilt = replace(
        cohort, events=events, labels=np.where(held, np.arange(240) % 2, cohort.labels)
    )
    with pytest.warns(UajaxWarning) as caught:
        other = train(spoilt, settings=replace(settings, max_risk=0.05))
    assert "every case will be declined" in str(caught[-1].message)
    assert_trees_equal(other.state.params, run.state.params)
    assert (other.temperature, other.preprocessor) == (run.temperature, run.preprocessor)
    assert (other.rule(other.predict(cohort)) == UNKNOWN).all()
    assert not np.array_equal(other.conformal, run.conformal)


def test_own_validation_cases_do_not_shape_the_preprocessing(cohort):
    training, validation = cohort.take(np.s_[:192]), cohort.take(np.s_[192:])
    run = train(training, validation=validation)
    options = {"steps": 6, "channels": run.settings.channels, "ranks": True, "static": True}
    assert run.preprocessor == uajax.data.Preprocessor.fit(training, **options)
    assert np.mean(run.rule(run.predict(validation)) != UNKNOWN) == pytest.approx(0.8, abs=0.025)
    with pytest.raises(UajaxError, match="shares subjects"):
        train(cohort, validation=validation)


def test_evaluation_warns_of_training_subjects(run, cohort):
    with pytest.warns(UajaxWarning, match="90 of 90 cases have the id of a subject"):
        assert uajax.evaluate(run, cohort.take(np.s_[:90]))["training_overlap"] == 90


def test_the_interval_of_a_calibrated_models_debiased_ece_reaches_zero(run, unseen):
    rng, lows = np.random.default_rng(0), []
    for _ in range(10):
        probs = rng.beta(1, 3, len(unseen)).astype("f4")
        rows = run.rows(unseen)._replace(labels=1.0 * (rng.random(len(probs)) < probs))
        result = assess(run, unseen, prediction_of(probs), rows, 0)
        lows.append(result["intervals"]["ece_debiased"][0])
    assert lows.count(0) >= 7


def test_one_class(run, cohort, unseen):
    with pytest.raises(UajaxError, match="two cases of each class"):
        train(replace(cohort, labels=0 * cohort.labels))
    with pytest.warns(UajaxWarning, match="need both classes"):
        result = uajax.evaluate(run, replace(unseen, labels=0 * unseen.labels))
    assert np.isnan(result["auroc"]) and result["nll"] > 0


@pytest.mark.parametrize(
    "change",
    [{"epochs": 0}, {"dropout": 1}, {"max_risk": 8}, {"learning_rate": float("nan")}, {"size": 3}],
)
def test_bad_settings_are_named(change):
    with pytest.raises(UajaxError, match=next(iter(change))):
        Settings.preset(**change)


def test_the_paper_preset_is_the_papers(cohort):
    run = train(cohort, settings=Settings.preset("paper", epochs=1, samples=1))
    assert run.state.params["embed"].shape == (1, 12, 1, 33) and run.model.reverse
    assert (run.state.hyper.learning_rate[0], run.state.hyper.penalty[0]) == pytest.approx(
        (1e-4, 0.192)
    )
    assert run.batch(cohort).x.shape == (240, 48, 12, 1) and run.batch(cohort).static is None
    rows = run.explain(cohort.take([0])).table(cohort.ids[0])
    assert {row["source"] for row in rows} == {"measured", "missing", "model"}  # nothing is carried
