"""What a dataset holds, and which of its features give the label away."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset

_LEAK_AUROC = 0.98
_LEAST_CASES = 10  # on each side of a comparison
_MOST_CLASSES = 20
_MOST_LINES = 60


def inspect(data: Dataset) -> dict[str, Any]:
    """Counts, ranges, label balance, notes and warnings, as JSON."""
    case, time, _, value = data.events
    rows = dict(zip(data.variables, data.rows_by_variable(), strict=True))
    variables = {
        name: {
            "count": len(own),
            "missing": 1 - len(np.unique(case[own])) / max(len(data), 1),
            "quantiles": _quantiles(value[own]),
            "unit": data.units.get(name, ""),
        }
        for name, own in rows.items()
    }
    return {
        "source": data.source,
        "format": data.reading.get("format"),
        "cases": len(data),
        "subjects": len(np.unique(data.subject_ids)),
        "measurements": len(value),
        "empty_cases": int(np.sum(np.bincount(case, minlength=len(data)) == 0)),
        "hours": _quantiles(time),
        "parts": {} if data.parts is None else _counts(data.parts),
        "variables": variables,
        "static": {name: _column(column) for name, column in data.static.items()},
        "task": data.task,
        "per_step": data.timed is not None,
        "labels": {name: _label(y, data.classes) for name, y in _labels(data).items()},
        "notes": list(data.notes),
        "warnings": _leaks(data, rows),
    }


def inspection_text(result: dict[str, Any]) -> str:
    """What `inspect` returned, as plain text."""
    lines = [
        f"{result['source']}: {result['cases']} cases of {result['subjects']} subjects, "
        f"{result['measurements']} measurements; {result['empty_cases']} cases have none",
        f"Hours: {_range(result['hours'])}",
    ]
    if result["parts"]:
        lines.append(
            "Parts: " + ", ".join(f"{p or 'none'} {n}" for p, n in result["parts"].items())
        )
    each = " at each step" if result["per_step"] else ""
    labels = [f"Label {n}{each}: {_summary(label)}" for n, label in result["labels"].items()]
    lines += labels or ["No labels were read; name them with --labels or --task"]
    variables = result["variables"]
    shown = sorted(sorted(variables, key=lambda name: -variables[name]["count"])[:_MOST_LINES])
    title = f"{len(variables)} variables"
    width = max(map(len, [title, *shown]))
    lines += ["", f"{title:{width}}     count  cases without  values"]
    for name in shown:
        v = variables[name]
        values = f"{_range(v['quantiles'])} {v['unit']}".rstrip()
        lines.append(f"{name:{width}}{v['count']:10}{v['missing']:15.1%}  {values}")
    if len(variables) > len(shown):
        lines.append(f"and {len(variables) - len(shown)} rarer ones, which --json lists")
    sections = {
        "Static": [f"{name}: {_summary(column)}" for name, column in result["static"].items()],
        "Understood": result["notes"],
        "Skipped or changed": result.get("skipped"),
        "Warnings": result["warnings"],
    }
    for title, items in sections.items():
        lines += ["", title, *(f"  {item}" for item in items)] if items else []
    return "\n".join(lines)


def _range(q: dict[str, float] | None) -> str:
    return "none" if q is None else f"{q['min']:.6g} to {q['max']:.6g}, median {q['median']:.6g}"


def _summary(column: dict[str, Any]) -> str:
    counts = column.get("counts")
    shares = [f"{k}: {n} ({n / sum(counts.values()):.1%})" for k, n in (counts or {}).items()]
    return f"{', '.join(shares) or _range(column.get('quantiles'))}; {column['unknown']} unknown"


def _quantiles(values: np.ndarray) -> dict[str, float] | None:
    if not values.size:
        return None
    found = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return dict(zip(("min", "q25", "median", "q75", "max"), found, strict=True))


def _counts(texts: np.ndarray) -> dict[str, int]:
    return {
        str(text): int(n) for text, n in zip(*np.unique(texts, return_counts=True), strict=True)
    }


def _column(column: np.ndarray) -> dict[str, Any]:
    if column.dtype.kind == "U":
        return {"unknown": int(np.sum(column == "")), "counts": _counts(column[column != ""])}
    known = column[~np.isnan(column)]
    return {"unknown": len(column) - len(known), "quantiles": _quantiles(known)}


def _labels(data: Dataset) -> dict[str, np.ndarray]:
    y = data.labels if data.timed is None else data.timed.value
    if y is None or y.ndim == 1:
        return {} if y is None else {data.task: y}
    return dict(zip(data.label_names or map(str, range(y.shape[1])), y.T, strict=True))


def _classes(y: np.ndarray, names: tuple[str, ...]) -> np.ndarray | None:
    levels = np.unique(y[~np.isnan(y)])
    return levels if names or (len(levels) <= _MOST_CLASSES and not (levels % 1).any()) else None


def _label(y: np.ndarray, names: tuple[str, ...]) -> dict[str, Any]:
    if (levels := _classes(y, names)) is None:
        return _column(y)
    counts = {names[int(c)] if names else f"{c:g}": int(np.sum(y == c)) for c in levels}
    return {"unknown": int(np.isnan(y).sum()), "counts": counts}


def _leaks(data: Dataset, rows: dict[str, np.ndarray]) -> list[str]:
    targets = []
    for label, y in _labels(data).items():
        if (levels := _classes(y, data.classes)) is None:
            targets.append((label, y, False))
        else:
            sides = levels[1:] if len(levels) == 2 else levels
            targets += [(label, np.where(np.isnan(y), np.nan, y == c), True) for c in sides]
    found: dict[tuple[str, str], str] = {}
    for name, how, feature in _features(data, rows) if targets else ():
        for label, y, is_class in targets:
            if (name, label) not in found and (evidence := _evidence(feature, y, is_class)):
                found[name, label] = (
                    f"{name} may give {label} away: {how} {evidence}. If it is not known at "
                    "prediction time, leave it out with --ignore"
                )
    return list(found.values())


def _features(data: Dataset, rows: dict[str, np.ndarray]) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each input as a number for each label: what is known of it by the label's time."""
    timed, (case, time, _, value) = data.timed, data.events
    owner = np.arange(len(data)) if timed is None else timed.case
    when = np.full(len(data), time.max(initial=0)) if timed is None else timed.time
    for name, column in data.static.items():
        if column.dtype.kind == "U":
            for level in np.unique(column):
                yield name, f"being {level or 'unknown'}", (column == level)[owner] * 1.0
        else:
            yield name, "its value", column[owner]
            yield name, "its presence", ~np.isnan(column[owner]) * 1.0
    wanted = owner + 1j * when  # complex numbers sort by one part, then the other
    for name, own in rows.items():
        if len(own) >= _LEAST_CASES:
            own = own[np.lexsort((time[own], case[own]))]
            last = own[np.searchsorted(case[own] + 1j * time[own], wanted, side="right") - 1]
            seen = (case[last] == owner) & (time[last] <= when)
            yield name, "its last value", np.where(seen, value[last], np.nan)
            yield name, "its presence", seen * 1.0


def _ranks(values: np.ndarray) -> np.ndarray:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]


def _evidence(feature: np.ndarray, y: np.ndarray, is_class: bool) -> str | None:
    known = ~np.isnan(feature) & ~np.isnan(y)
    feature, y = feature[known], y[known]
    if len(y) < 2 * _LEAST_CASES or np.ptp(feature) == 0 or np.ptp(y) == 0:
        return None
    if not is_class:
        rho = abs(np.corrcoef(_ranks(feature), _ranks(y))[0, 1])
        return f"has rank correlation {rho:.3f} with it" if rho >= _LEAK_AUROC else None
    positives, negatives = y.sum(), len(y) - y.sum()
    if min(positives, negatives) < _LEAST_CASES:
        return None
    auroc = (_ranks(feature)[y == 1].mean() - (positives + 1) / 2) / negatives
    if (auroc := max(auroc, 1 - auroc)) >= _LEAK_AUROC:
        return f"alone has AUROC {auroc:.3f}"
    # A death code that only some of the dead have gives them away, whatever its AUROC.
    marked = y[feature == 1]
    is_flag = np.all((feature == 0) | (feature == 1)) and len(marked) >= _LEAST_CASES
    if is_flag and positives <= negatives and marked.all() and y.mean() ** len(marked) < 1e-6:
        return f"always goes with one class, {len(marked)} times"
    return None
