"""What a dataset holds, as JSON and as text."""

from collections import defaultdict
from typing import Any

import numpy as np

from uajax.data.dataset import Dataset
from uajax.data.labels import classes_of, event_names, label_columns
from uajax.data.leaks import find_leaks
from uajax.data.options import from_hours
from uajax.data.plan import ROLES
from uajax.errors import name_some, printable

_MOST_LINES = 60


def inspect(data: Dataset) -> dict[str, Any]:
    """Counts, ranges, label balance, notes and warnings, as JSON."""
    case, time, _, value = data.events
    rows = dict(zip(data.variables, data.rows_by_variable(), strict=True))
    variables = {
        name: {
            "count": len(at),
            "missing": 1 - len(np.unique(case[at])) / max(len(data), 1),
            "quantiles": _quantiles(value[at]),
            "unit": data.units.get(name, ""),
        }
        for name, at in rows.items()
    }
    follow_up = None if data.durations is None else from_hours(data.durations, data.time_unit)
    return {
        "source": data.source,
        "format": data.reading.get("format"),
        "cases": len(data),
        "subjects": len(np.unique(data.subject_ids)),
        "measurements": len(value),
        "empty_cases": int(np.sum(np.bincount(case, minlength=len(data)) == 0)),
        "hours": _quantiles(time),
        "time_unit": data.time_unit,
        "parts": {} if data.parts is None else _counts(data.parts),
        "variables": variables,
        "static": {name: _column(column) for name, column in data.static.items()},
        "task": data.task,
        "per_step": data.timed is not None,
        "labels": {name: _label(y, data) for name, y in label_columns(data).items()},
        **({} if follow_up is None else {"follow_up": _column(follow_up)}),
        "plan": dict(data.reading),
        "notes": list(data.notes),
        "warnings": find_leaks(data),
    }


def inspection_text(result: dict[str, Any]) -> str:
    """What `inspect` returned, as plain text."""
    unit, hours = result["time_unit"], result["hours"]
    times = hours and {name: from_hours(hour, unit) for name, hour in hours.items()}
    lines = [
        f"{result['source']}: {result['cases']} cases of {result['subjects']} subjects, "
        f"{result['measurements']} measurements; {result['empty_cases']} cases have none",
        f"{unit.capitalize()}: {_range(times)}",
    ]
    if result["parts"]:
        lines.append(
            "Parts: " + ", ".join(f"{p or 'none'} {n}" for p, n in result["parts"].items())
        )
    each = " at each step" if result["per_step"] else ""
    labels = [f"Label {n}{each}: {_summary(label)}" for n, label in result["labels"].items()]
    lines += labels or ["No labels were read; name them with --labels or --task"]
    if "follow_up" in result:
        lines.append(f"Follow-up, in {unit}: {_summary(result['follow_up'])}")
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
        "Plan": _plan(result["plan"]),
        "Understood": result["notes"],
        "Skipped or changed": result.get("skipped"),
        "Warnings": result["warnings"],
    }
    for title, items in sections.items():
        lines += ["", title, *(f"  {item}" for item in items)] if items else []
    return "\n".join(map(printable, lines))


def _plan(plan: dict[str, Any]) -> list[str]:
    """Each table's columns by their role, the origin of time, and the variables by their type."""
    lines = []
    for table in plan.get("tables", ()):
        roles, units = defaultdict(list), table.get("time_units", {})
        for column, role in table["columns"].items():
            roles[role].append(f"{column} ({units[column]})" if column in units else column)
        kind = table.get("kind", "long" if "variable" in roles else "wide")
        lines.append(f"{table.get('name', 'DATA')}, a {kind.removesuffix('s')} table")
        lines += [f"  {role}: {name_some(roles[role], 12)}" for role in ROLES if role in roles]
    if (origin := plan.get("clock", {}).get("origin", "zero")) != "zero":
        lines.append(f"Times count from each case's {origin}.")
    types = defaultdict(list)
    for code, variable in plan.get("series", {}).items():
        types[variable.get("type", "any")].append(variable.get("name", code))
    return lines + [
        f"Variables of type {t}: {name_some(names, 5)}" for t, names in sorted(types.items())
    ]


def _range(q: dict[str, float] | None) -> str:
    if q is None or q["min"] == q["max"]:
        return "none" if q is None else f"always {q['min']:.6g}"
    return f"{q['min']:.6g} to {q['max']:.6g}, median {q['median']:.6g}"


def _summary(column: dict[str, Any]) -> str:
    counts = column.get("counts", {})
    shares = [f"{k}: {n} ({n / sum(counts.values()):.1%})" for k, n in counts.items()]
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


def _label(y: np.ndarray, data: Dataset) -> dict[str, Any]:
    if (levels := classes_of(y, data)) is None:
        return _column(y)
    names = data.classes or event_names(data)
    counts = {names[int(c)] if names else f"{c:g}": int(np.sum(y == c)) for c in levels}
    return {"unknown": int(np.isnan(y).sum()), "counts": counts}
