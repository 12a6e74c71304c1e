"""Predictions in the schema of `meds-evaluation`, checked with that package."""

import pandas as pd
import polars as pl
import pytest
from meds_evaluation.evaluate import evaluate_binary_classification
from meds_evaluation.schema import PredictionSchema

import uajax
from tests.helpers import SAVED, prediction_of
from uajax import UajaxError, UajaxWarning
from uajax.runs.meds_predictions import write_meds_predictions

TIMES = pd.to_datetime(["2031-05-01 08:00:00.25", "2031-05-02 09:30:00.00"] * 2)
EVENTS = pd.DataFrame({"subject_id": [4, 9], "time": TIMES[0], "code": "HR", "numeric_value": 70})
LABELS = pd.DataFrame({"subject_id": [4, 4, 9, 9], "prediction_time": TIMES})


def written(file, labels, run="v1-binary"):
    data = uajax.data.read(EVENTS, labels=labels)
    prediction = prediction_of([0.2, 0.9, 0.6, 0.4][: len(data)])
    write_meds_predictions(file / "p.parquet", uajax.load(SAVED / run), data, prediction)
    return pl.read_parquet(file / "p.parquet")


def test_the_package_accepts_and_scores_them(tmp_path):
    found = written(tmp_path, LABELS.assign(boolean_value=[False, True, False, True]))
    PredictionSchema.validate(found.to_arrow())
    assert found["subject_id"].to_list() == [4, 4, 9, 9]
    assert found["prediction_time"].to_list() == list(TIMES)
    scores = evaluate_binary_classification(found)["samples_equally_weighted"]
    assert (scores["roc_auc_score"], scores["binary_accuracy"]) == (0.75, 0.5)


def test_labels_are_written_only_if_all_are_known(tmp_path):
    assert "boolean_value" not in written(tmp_path, LABELS)
    with pytest.warns(UajaxWarning, match="has no boolean_value, since 1 cases have no label"):
        found = written(tmp_path, LABELS.assign(boolean_value=[False, True, None, True]))
    PredictionSchema.validate(found.to_arrow())


def test_what_the_schema_cannot_hold_is_refused(tmp_path):
    with pytest.raises(UajaxError, match="a table of subject_id and prediction_time"):
        written(tmp_path, False)
    with pytest.raises(UajaxError, match="one binary prediction for each case"):
        written(tmp_path, LABELS, "v1-per-step-regression")
