"""Data that has changed since training is refused, and a case that has is declined."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import pooling, prediction_of
from tests.readings import read_texts
from uajax import Run, UajaxError
from uajax.data import Preprocessor, from_arrays
from uajax.data.mismatch import extremes
from uajax.decisions import UNKNOWN, Rule

pytestmark = pytest.mark.filterwarnings("ignore::uajax.UajaxWarning")
NAMES = ("BUN", "GCS", "Temp", "Mg")
IMPORTANCE = {"BUN": 0.3, "GCS": 0.3, "Temp": 0.2, "Age": 0.15, "Sex": 0.045, "Mg": 0.005}


def ward(seed, cases=400, sicker=0.0, per_step=False):
    rng = np.random.default_rng(seed)
    z = rng.normal(sicker, size=(4, cases, 1)) + 0.2 * rng.normal(size=(4, cases, 4))
    x = [
        20 * np.exp(0.7 * z[0]),
        np.round(11 - 3 * z[1]).clip(3, 15),
        37 + 0.7 * z[2],
        2 + z[3] / 9,
    ]
    y = rng.integers(2, size=(cases, 4) if per_step else cases)
    data = from_arrays(np.stack(x, axis=-1), y, variables=NAMES, per_step=per_step)
    static = {"Age": rng.uniform(18, 90, cases), "Sex": rng.choice(["F", "M"], cases)}
    return replace(data, static=static)


def run_of(data, **provenance):
    """Its checks come before its model, so it needs no weights."""
    fitted = Preprocessor.fit(data, steps=2, channels=("last",), ranks=True, static=True)
    return Run(pooling, None, fitted, provenance=provenance)


RUN, LATER = run_of(ward(0, 2000), importance=IMPORTANCE), ward(1)


def converted(data, name, factor, offset=0.0, where=True):
    events = data.events
    own = (events.variable == data.variables.index(name)) & where
    value = np.where(own, events.value * factor + offset, events.value)
    return replace(data, events=events._replace(value=value))


def renamed(data, name, where=True):
    own = (data.events.variable == data.variables.index(name)) & where
    events = data.events._replace(variable=np.where(own, len(NAMES), data.events.variable))
    return replace(data, events=events, variables=(*data.variables, "Other name"))


def final(data, run=RUN, rows=None):
    return run.decide(data, prediction_of(np.full(rows or len(data), 0.1)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (renamed(LATER, "GCS"), "has no GCS.* --rename 'Other name=GCS'.* 'Other name,GCS'"),
        (converted(LATER, "BUN", 1 / 2.8), r"BUN is shifted.* BUN=FACTOR.* about 2\.[6-9]"),
        (converted(LATER, "BUN", 2.8), "BUN is shifted.* --ignore BUN.* --accept-shift BUN"),
        (converted(ward(2, sicker=0.5), "BUN", 1 / 10), "BUN is shifted"),
        (converted(LATER, "Temp", 1.8, 32), "Temp is shifted"),
        (replace(LATER, static={"Years": LATER.static["Age"]}), "--rename Years=Age"),
        (replace(LATER, static={"Age": LATER.static["Age"] * 12}), "Age is shifted"),
        (replace(LATER, static={"Sex": np.full(400, "male")}), "Sex is male, where.* F, M"),
    ],
)
def test_another_name_or_unit_is_refused_with_the_remedies(data, message):
    with pytest.raises(UajaxError, match=message):
        RUN.predict(data)


@pytest.mark.parametrize(
    "data",
    [
        ward(2, sicker=0.8),
        LATER.take(LATER.static["Age"] < 30),
        converted(LATER, "Mg", 10),
        renamed(LATER, "Mg"),
        replace(LATER, events=LATER.events.where(LATER.events.variable != 1)),
        replace(renamed(LATER, "GCS"), reading={"options": {"ignore": ["gcs"]}}),
    ],
    ids=["sicker", "young", "unit of no matter", "name of no matter", "just gone", "ignored"],
)
def test_other_patients_and_harmless_changes_are_answered(data):
    assert len(RUN.batch(data).x) == len(data) and np.mean(final(data).made == UNKNOWN) < 0.03


@given(st.integers(1, 10_000), st.integers(1, 60))
def test_a_few_cases_like_the_training_cases_are_never_refused(seed, cases):
    assert len(RUN.batch(ward(seed, cases)).x) == cases


def test_without_importances_every_common_variable_matters():
    with pytest.raises(UajaxError, match="Mg is shifted"):
        replace(RUN, provenance={}).batch(converted(LATER, "Mg", 10))


def test_a_shift_can_be_accepted_for_one_variable():
    run, hot = RUN.accepting_shift("Temp"), converted(LATER, "Temp", 1, 20)
    assert len(run.batch(hot).x) == 400 and not any(
        "Temp" in why for why in final(hot, run).reasons
    )
    with pytest.raises(UajaxError, match="BUN is shifted"):
        run.batch(converted(hot, "BUN", 10))
    with pytest.raises(UajaxError, match="no input Tmep"):
        RUN.accepting_shift("Tmep")


def test_one_changed_case_is_declined_alike_alone_and_among_others():
    data, case = LATER.take(np.s_[:20]), LATER.take(np.s_[:20]).events.case
    data = converted(data, "Temp", 1.8, 32, where=case == 3)
    data = converted(data, "Temp", 10, where=(case == 4) & (data.events.time == 1))  # one slip
    data = renamed(data, "GCS", where=case == 5)
    assert len(RUN.batch(data).x) == 20
    made, reasons, _ = final(data)
    assert np.flatnonzero(made == UNKNOWN).tolist() == np.flatnonzero(reasons).tolist() == [3, 5]
    assert "its Temp lies far outside" in reasons[3] and "it has no GCS" in reasons[5]
    assert [final(data.take([n])).reasons[0] for n in range(20)] == reasons.tolist()


def test_a_reading_beyond_all_of_training_is_answered_only_by_a_whole_interval():
    seen = dict(zip(NAMES, extremes(ward(0, 2000), NAMES).T.tolist(), strict=True))
    run = replace(RUN, rule=Rule("reach", (9, 9), (0.2,)))
    run = replace(run, provenance=run.provenance | {"extremes": seen}).accepting_shift("BUN")
    case, time, *_ = LATER.events
    data = converted(LATER, "BUN", 0, -5, where=(case < 2) & (time == 1))
    data = converted(data, "Temp", 0, 50, where=(case == 2) & (time == 1))
    data = converted(data, "Mg", 0, 50, where=(case == 3) & (time == 1))  # which does not matter
    high = np.where(np.arange(400) == 1, 0.15, 0.3)
    made, reasons, _ = run.decide(
        data, prediction_of([0.1] * 400)._replace(low=high / 9, high=high)
    )
    assert np.flatnonzero(made[:4] == UNKNOWN).tolist() == [0, 2] and np.mean(made == 0) > 0.98
    assert "its BUN lies beyond all" in reasons[0] and "its Temp lies beyond all" in reasons[2]
    no_threshold = replace(run, rule=Rule("spread", (9, 9)))
    notes = no_threshold.decide(data, prediction_of([0.1] * 400))[2]
    assert "its BUN lies beyond all" in notes[0] and not notes[3]


@pytest.mark.parametrize("factor", [1, 2.5, 0.4])
def test_a_unit_is_noticed_in_a_long_tailed_variable_that_the_sick_have_measured_more(factor):
    def liver(seed):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=(2000, 1))
        x = np.where(np.arange(6) <= 2 * z.clip(0), 40 * np.exp(1.5 * z), np.nan)
        return from_arrays(x[..., None], rng.integers(2, size=2000), variables=["ALT"])

    with nullcontext() if factor == 1 else pytest.raises(UajaxError, match="ALT is shifted"):
        run_of(liver(0)).batch(converted(liver(1), "ALT", factor))


def test_a_step_is_declined_by_what_was_known_by_then():
    run, stay = run_of(ward(0, per_step=True)), ward(1, 1, per_step=True)
    stay = converted(stay, "Temp", 1.8, 32, where=stay.events.time < 2)
    assert final(stay, run, rows=4).made.tolist() == [UNKNOWN, UNKNOWN, 0, 0]


def test_a_stay_that_goes_on_past_the_window_is_noted():
    data = LATER.take([0, 1])
    time = np.where(data.events.case == 1, 2 * data.events.time, data.events.time)
    notes = final(replace(data, events=data.events._replace(time=time))).notes
    assert notes[0] == "" and "readings after 3 hours" in notes[1]


def test_so_is_one_that_the_reader_cut_at_the_window(tmp_path):
    rows = "id,time,HR\n1,0,80\n1,20,90\n2,0,70\n2,20,75\n"
    first = read_texts(tmp_path, rows, labels="id,label\n1,0\n2,1\n", window=24)
    later = read_texts(tmp_path, rows + "2,30,99\n", labels=False, like=first.reading)
    notes = final(later, run_of(first)).notes
    assert notes[0] == "" and "readings after 24 hours" in notes[1]
