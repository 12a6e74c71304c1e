"""Warnings about the ways in which new data differs from what a model was trained on."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.descriptors import Descriptor
from uajax.data.scaling import Scale
from uajax.errors import UajaxError, name_some, warn

_EXPECTED_CASES = 5  # a variable that this many cases should have had is missing, not just rare
_MANY_CASES = 10
_SAMPLE = 2**20


def report_variables(data: Dataset, shares: Mapping[str, float]) -> None:
    """Extra variables, and missing ones; `shares` is the share of training cases with each."""
    counts = np.bincount(data.events.variable, minlength=len(data.variables))
    present = {name: count for name, count in zip(data.variables, counts, strict=True) if count}
    new = [name for name in present if name not in shares]
    if new and len(new) == len(present):
        raise UajaxError(
            f"has none of the model's variables ({name_some(shares)}); use those names",
            path=data.source,
        )
    are_columns = all(re.fullmatch(r"x\d\d+", name) for name in (*shares, *data.variables))
    if (
        are_columns
        and data.reading.get("by_position", not data.reading)
        and shares.keys() - {*data.variables}
    ):
        raise UajaxError(
            f"has {len(data.variables)} unnamed variables, fewer than in training; give the same "
            "columns in the same order",
            path=data.source,
        )
    if new:
        warn(
            f"{data.source}: left out {sum(present[name] for name in new)} values of variables "
            f"that training did not have or keep ({name_some(new)}); rename any that are misspelt"
        )
    expected = [name for name, share in shares.items() if share * len(data) >= _EXPECTED_CASES]
    if missing := [name for name in expected if name not in present]:
        warn(
            f"{data.source}: has no value of {name_some(missing, 10)}, which the model uses; "
            "that counts as never measured, so check the names"
        )


def report_units(
    data: Dataset, scales: Mapping[str, Scale], descriptors: Mapping[str, Descriptor]
) -> None:
    """Variables whose median lies outside the central 95% of the training values.

    A few patients can really be that ill, so among few cases it must lie far outside.
    """
    events = data.events
    if len(events.value) > _SAMPLE:
        events = events.where(np.random.default_rng(0).integers(len(events.value), size=_SAMPLE))
    columns = [
        (name, scales[name], events.value[rows], len(np.unique(events.case[rows])))
        for name, rows in zip(
            data.variables, replace(data, events=events).rows_by_variable(), strict=True
        )
        if name in scales
    ]
    for name, descriptor in descriptors.items():
        column = data.static.get(name)
        if descriptor.scale and column is not None and column.dtype.kind == "f":
            values = column[~np.isnan(column)]
            columns.append((name, descriptor.scale, values, len(values)))
    for name, scale, values, cases in columns:
        middle = np.median(values) if cases else scale.middle
        if not scale.low <= middle <= scale.high and (
            cases >= _MANY_CASES or scale.excess(np.asarray(middle)) >= 6
        ):
            warn(
                f"{data.source}: the median of {name} is {middle:.4g}, where training mostly had "
                f"{scale.low:.4g} to {scale.high:.4g}; check its unit"
            )
