"""Nothing after a prediction reaches the model, and an outcome among the inputs stops training."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import uajax
from tests.helpers import call
from tests.readings import with_warnings
from uajax import UajaxError, UajaxWarning
from uajax.data import read
from uajax.data.leaks import find_leaks, refuse_leaks

BEGIN = pd.Timestamp("2031-03-29 05:00")  # the clocks change a day later


def dates(hours):
    return BEGIN + pd.to_timedelta(np.asarray(hours, float), "h")


def zoned(hours, zone):
    return dates(hours).tz_localize("UTC").tz_convert(zone)


# Each spelling of hours since the start, the unit of its plain numbers, and whether it is a date.
SPELLINGS = {
    "hours": (lambda h: h, "hours", False),
    "minutes": (lambda h: h * 60, "minutes", False),
    "days": (lambda h: h / 24, "days", False),
    "years": (lambda h: h / 8766, "years", False),
    "a duration type": (lambda h: pd.to_timedelta(h, "h"), "hours", False),
    "a clock": (lambda h: [f"{t:02.0f}:00" for t in h], "hours", False),
    "a date type": (dates, "hours", True),
    "AM and PM": (lambda h: dates(h).strftime("%m/%d/%y %I:%M %p"), "days", True),
    "a zoned type": (lambda h: zoned(h, "Europe/Berlin"), "days", True),
    "JavaScript": (lambda h: zoned(h, "US/Eastern").strftime("%a %b %d %Y %T GMT%z"), "days", True),
}
CUTS = ["prediction_time", "landmark column", "window", "landmark", "landmarks", "entry", "event"]
CUT, END = 24.0, 90.0


def cohort(rows, spelling, cut, is_wide, like=None):
    """Three cases that start at hour 0, read so that their prediction is at `CUT`."""
    spell, unit, is_date = SPELLINGS[spelling]
    series = pd.DataFrame(rows, columns=["id", "time", "variable", "value"])
    series = series.drop_duplicates(["id", "time", "variable"]).astype({"value": str})
    if is_wide:
        series = series.pivot(
            index=["id", "time"], columns="variable", values="value"
        ).reset_index()
    series["time"] = spell(series.time.to_numpy(float))
    labels = pd.DataFrame({"id": range(3), "y": [0, 1, 1]})
    if is_date:
        labels["start"] = spell(np.zeros(3))
    options = {"time_unit": unit, "day_first": False, "task": "y"}
    at_cut, landmark = spell(np.full(3, CUT)), CUT / uajax.data.options.HOURS_IN[unit]
    if cut in ("prediction_time", "landmark column"):
        labels[cut.split()[0]] = at_cut
    elif cut == "window":
        options["window"] = CUT
    else:
        labels["until"] = at_cut if cut == "event" else spell(np.full(3, END))
        options["duration"] = "until"
        if cut == "entry":
            labels["came"] = at_cut
            options |= {"entry": "came", "origin": "zero"}
        elif cut != "event":
            options["landmark"] = landmark if cut == "landmark" else [landmark / 2, landmark]
    return with_warnings(read, series, labels=labels, like=like, **options)[0]


def measurements(hours, names, values):
    row = st.tuples(st.integers(0, 2), hours, st.sampled_from(names), values)
    return st.lists(row, max_size=8)


NUMBERS = st.integers(1, 50)
LATER = measurements(
    st.integers(25, 80), ["K", "Mg", "mg", "CPR"], NUMBERS | st.sampled_from(["high", "", "-1"])
)


@pytest.mark.parametrize("cut", CUTS)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    known=measurements(st.integers(0, 24), ["K", "Mg"], NUMBERS),
    later=LATER,
    spelling=st.sampled_from(list(SPELLINGS)),
    is_wide=st.booleans(),
)
def test_however_it_is_spelt_nothing_later_changes_what_the_model_is_given(
    cut, known, later, spelling, is_wide
):
    known = [*((case, hour, "K", 4) for case in range(3) for hour in (0, 24)), *known]
    later = [row for row in later if not (is_wide and row[2] == "mg")]
    plain = cohort(known, "hours", cut, False)
    spelt = cohort(known, spelling, cut, is_wide)
    for data in (
        cohort([*later, *known], spelling, cut, is_wide),
        cohort([*known, *later], spelling, cut, is_wide, like=spelt.reading),
    ):
        assert data.fingerprint() == spelt.fingerprint()
    assert spelt.variables == plain.variables and not spelt.static
    assert_array_equal(spelt.labels, plain.labels)
    assert_allclose([*spelt.events], [*plain.events], atol=1e-8)


CASES = 400
RNG = np.random.default_rng(0)
IDS = np.arange(CASES)
DIED = RNG.permutation(IDS % 4 == 0)  # which nothing before the prediction has to do with
DAYS = np.where(DIED, RNG.uniform(5, 300, CASES), RNG.uniform(100, 700, CASES)).round()
LABELS = pd.DataFrame({"id": IDS, "died": 1 * DIED})


def marker(hours, rises):
    """Noise at these hours of each case, which rises in the dead after an hour, or each its own."""
    case, time = np.repeat(IDS, len(hours)), np.tile(np.array(hours, float), CASES)
    has_risen = DIED[case] & (time > np.broadcast_to(rises, CASES)[case])
    noise = np.random.default_rng(1).normal(size=len(case))
    return pd.DataFrame({"id": case, "time": time, "marker": noise + 2 * has_risen})


def respelt(series, spell):
    return series.assign(time=spell(series.time.to_numpy()))


HOURLY, VISITS = marker([0, 10, 13, 16], 12), marker(np.arange(0, 700, 50) * 24, DAYS * 24)
FOLLOWED, TIME_TO = LABELS.assign(days=DAYS), {"task": "died", "duration": "days"}
AGE = RNG.uniform(40, 80, CASES)
AS_AGES = VISITS.assign(time=AGE[VISITS.id] + VISITS.time / 8766)
IN_YEARS = {"task": "died", "duration": "until", "time_unit": "years"}
AT_NOON = LABELS.assign(prediction_time=zoned([12], "UTC")[0])
STRAY = RNG.random(CASES) < 0.03
WITH_THE_LABEL = {
    "28-day mortality": {"x": DIED ^ STRAY},
    "a wider outcome": {"x": DIED | (RNG.random(CASES) < 0.2)},
    "a narrower outcome": {"x": DIED & (DAYS < 60)},
    "survival in words": {"x": np.where(DIED ^ STRAY, "no", "yes")},
    "one of many codes": {"x": np.where(DIED ^ STRAY, 20, IDS % 7)},
    "a time up to the study's end": {"x": np.where(DIED ^ STRAY, DAYS, 999)},
    "a time that survivors lack": {"x": np.where(DIED ^ STRAY, DAYS, np.nan)},
    "a time to death or censoring": {"x_months": DAYS / 30},
}
RECIPES = {
    "a zone": (respelt(HOURLY, SPELLINGS["JavaScript"][0]), {"labels": AT_NOON}),
    "local midnight": (
        respelt(marker([-54, -30, -6], -7), lambda h: zoned(h, "UTC")),
        {"labels": AT_NOON},
    ),
    "a landmark column": (HOURLY, {"labels": LABELS.assign(landmark=12)}),
    "another name for it": (HOURLY, {"labels": LABELS.assign(seen_hour=12), "task": "died"}),
    "the time of the event": (
        HOURLY,
        {"labels": LABELS.assign(hour=np.where(DIED, 12, np.nan)), "task": "died", "window": 24},
    ),
    "the date of the event, in another table": (
        respelt(HOURLY, dates),
        {"labels": LABELS, "static": pd.DataFrame({"id": IDS[DIED], "when": dates([12])[0]})},
    ),
    "after the event": (VISITS, {"labels": FOLLOWED, "time_unit": "hours"} | TIME_TO),
    "after the event, by a landmark": (
        VISITS,
        {"labels": FOLLOWED, "time_unit": "hours", "landmark": 100} | TIME_TO,
    ),
    "visits with no unit": (
        respelt(VISITS, lambda h: h / 24),
        {"labels": FOLLOWED, "landmark": 100} | TIME_TO,
    ),
    "ages": (
        AS_AGES,
        {"labels": LABELS.assign(until=AGE + DAYS / 365.25), "landmark": "visits"} | IN_YEARS,
    ),
    "ages and lengths": (
        AS_AGES,
        {"labels": LABELS.assign(until=DAYS / 365.25), "landmark": 0.3} | IN_YEARS,
    ),
    "a label table's columns": (
        HOURLY[HOURLY.time < 12],
        {"labels": FOLLOWED.assign(x=DIED), "task": "died"},
    ),
    "outcome columns": (
        HOURLY[HOURLY.time < 12],
        {"labels": LABELS, "static": pd.DataFrame({"id": IDS, "x": DIED ^ STRAY})},
    ),
}
REFUSED = {
    "another name for it": "measurements after their seen_hour.*--prediction-column",
    "the time of the event": "100 cases have measurements after their hour",
    "the date of the event, in another table": "100 cases have measurements after their when",
    "after the event": "gives the duration away; give --landmark",
    "visits with no unit": "time has no unit",
    "outcome columns": "x may give died away",
}


def for_training(series, **options):
    refuse_leaks(data := with_warnings(read, series, **options)[0])
    return data


@pytest.mark.parametrize("recipe", RECIPES)
def test_with_shuffled_outcomes_each_recipe_scores_as_chance_or_is_refused(recipe):
    series, options = RECIPES[recipe]
    assert roc_auc_score(DIED, series.groupby("id").marker.last()) > 0.85 or "column" in recipe
    if recipe in REFUSED:
        with pytest.raises(UajaxError, match=REFUSED[recipe]):
            for_training(series, **options)
        return
    data = for_training(series, **options)
    last = np.flatnonzero(np.diff(data.events.case, append=-1))
    assert len(last) == len(data) and not data.static
    y = data.labels
    error = np.sqrt((1 / y.sum() + 1 / (1 - y).sum()) / 12)
    for given_to_the_model in (data.events.value[last], data.events.time[last].round(6)):
        assert abs(roc_auc_score(y, given_to_the_model) - 0.5) < 3 * error


BASELINE = HOURLY[HOURLY.time < 12]


@pytest.mark.parametrize("is_repeated", [False, True])
@pytest.mark.parametrize("kind", WITH_THE_LABEL)
def test_an_outcome_among_the_inputs_is_found_whatever_its_name(kind, is_repeated):
    static = pd.DataFrame({"id": IDS, "age": AGE + 8 * DIED, **WITH_THE_LABEL[kind]})
    series, options = (
        (BASELINE.merge(static), {}) if is_repeated else (BASELINE, {"static": static})
    )
    with pytest.raises(UajaxError, match=r"^the data: x\S* may give died away") as caught:
        for_training(series, labels=LABELS, **options)
    names = shlex.split(str(caught.value))[-1]
    assert "age" not in names
    assert not find_leaks(for_training(series, labels=LABELS, allow_leak=names, **options))
    assert not find_leaks(for_training(series, labels=LABELS, ignore=static.columns[-1], **options))


def test_another_event_and_its_time_are_found_though_the_label_is_not_theirs():
    stroke = RNG.random(CASES) < 0.3
    static = pd.DataFrame({"id": IDS, "u": 1 * stroke, "v": np.where(stroke, DAYS, 999)})
    with pytest.raises(UajaxError, match=r"v looks like the time to another outcome, u.*leak v,u"):
        for_training(BASELINE, labels=LABELS, static=static)


def test_a_copy_of_the_duration_is_found():
    static = pd.DataFrame({"id": IDS, "x": DAYS / 30 + RNG.normal(size=CASES) / 2})
    with pytest.raises(UajaxError, match="x may give the duration away"):
        for_training(
            VISITS, labels=FOLLOWED, static=static, time_unit="hours", landmark=0, **TIME_TO
        )


@pytest.mark.parametrize("seed", range(5))
def test_strong_risk_factors_are_no_leaks(seed):
    rng = np.random.default_rng(seed)
    static = {
        "shock": rng.random(CASES) < np.where(DIED, 0.6, 0.1),
        "pregnant": ~DIED & (rng.random(CASES) < 0.3),
        "score": (rng.normal(size=CASES) * 3 + 6 * DIED).round().clip(0, 12),
        "age_years": AGE - 20 * DIED,
        "ward": rng.choice([*"ABCDEFGH"], CASES),
    }
    assert not find_leaks(read(BASELINE, labels=LABELS, static=pd.DataFrame({"id": IDS, **static})))


def test_a_marker_that_is_nearly_sure_is_only_warned_of():
    series = BASELINE.assign(marker=BASELINE.marker + 3.1 * DIED[BASELINE.id])
    with pytest.warns(UajaxWarning, match="marker may give died away.*AUROC 0.98"):
        refuse_leaks(read(series, labels=LABELS))


def test_every_way_to_train_stops_before_it_writes(tmp_path, capsys):
    BASELINE.merge(LABELS).assign(x=lambda own: own.died).to_csv(
        file := tmp_path / "a.csv", index=False
    )
    for command in (["train"], ["crossval"], ["sweep", "--grid", "seed=0,1"]):
        assert (
            call(*command[:1], file, *command[1:], "--task", "died", "--out", tmp_path / "o") == 2
        )
        assert "--allow-leak x" in capsys.readouterr().err and not [*tmp_path.glob("o/*")]
    with pytest.raises(UajaxError, match="--allow-leak x"):
        uajax.train(read(file, task="died"))
