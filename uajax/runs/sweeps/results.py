"""What a sweep returns and writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uajax._runtime.devices import writes_files
from uajax._runtime.files import write_csv
from uajax.core.groups import PLOT, TABLE
from uajax.core.progress import History
from uajax.errors import DivergedError, name_some, warn
from uajax.runs.run import Run
from uajax.runs.storing import save


@dataclass(frozen=True, eq=False)
class Sweep:
    """The members of a sweep, in the grid's order.

    Attributes:
        names: what was varied, `seed` and `fold` included.
        table: a row for each member: its number, its values, its `status` (`stopped` early,
            `unfinished` when the epochs ran out, or `diverged`), `epochs`, `best_epoch` and
            `validation_loss`. `pandas.DataFrame(table)` takes it.
        runs: each member as a `Run`, or None if it diverged.
    """

    names: tuple[str, ...]
    table: list[dict[str, Any]]
    runs: list[Run | None]

    def ranking(self) -> list[dict[str, Any]]:
        """The settings by their mean validation loss over seeds and folds, best first.

        Settings under which any member diverged come last.
        """
        names = [name for name in self.names if name not in ("seed", "fold")]
        groups = defaultdict(list)
        for row in self.table:
            groups[repr([row[name] for name in names])].append(row)
        ranked = []
        for rows in groups.values():
            losses = np.array([row["validation_loss"] for row in rows])
            ranked.append(
                {
                    **{name: rows[0][name] for name in names},
                    "validation_loss": float(losses.mean()),
                    "std": float(losses.std(ddof=1)) if len(rows) > 1 else float("nan"),
                    "members": [row["member"] for row in rows],
                }
            )
        return sorted(ranked, key=lambda row: np.nan_to_num(row["validation_loss"], nan=np.inf))


def row_of(
    number: int, point: Mapping[str, Any], history: History, patience: int
) -> dict[str, Any]:
    """A member's row of the table."""
    epochs, best = len(history.criterion), int(history.best_epoch[0])
    diverged = bool(history.diverged.any())
    status = "stopped" if epochs - 1 - best >= patience else "unfinished"
    return {
        "member": number,
        **point,
        "status": "diverged" if diverged else status,
        "epochs": epochs,
        "best_epoch": None if diverged else best + 1,
        "validation_loss": float("nan")
        if diverged
        else float(history.validation_loss[best].mean()),
    }


def conclude(
    names: Sequence[str],
    results: Mapping[int, tuple[dict[str, Any], Run | None]],
    folder: Path | None,
) -> Sweep:
    """Report the members that diverged, and write the runs, the table and the plot."""
    rows, runs = map(list, zip(*(results[number] for number in sorted(results)), strict=True))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    result = Sweep(tuple(names), [{name: row.get(name) for name in columns} for row in rows], runs)
    if folder is not None and writes_files():
        from uajax.report.sweeps import write_sweep_plot  # imports matplotlib

        for number, run in enumerate(runs):
            if run is not None:
                save(folder / f"member-{number}", run, overwrite=True)
        cells = [[cell_text(value) for value in row.values()] for row in result.table]
        write_csv(folder / TABLE, columns, cells)
        histories = [run and run.history for run in runs]
        shown = [dict(zip(columns, row, strict=True)) for row in cells]
        write_sweep_plot(folder / PLOT, result.names, shown, histories)
    diverged = [number for number, run in enumerate(runs) if run is None]
    remedy = "lower the learning rate or the penalty"
    if len(diverged) == len(runs):
        raise DivergedError(f"every member diverged; {remedy}")
    if diverged:
        warn(f"{len(diverged)} of {len(runs)} members diverged ({name_some(diverged)}); {remedy}")
    return result


def cell_text(value: Any) -> Any:
    """A number as it is, and any other value of a grid as text."""
    if isinstance(value, tuple | list):
        return "+".join(str(cell_text(own)) for own in value)
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    return getattr(value, "__name__", str(value))
