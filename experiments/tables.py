"""Result files, and the tables in the docs that are generated from them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
FIGURES = ROOT / "docs" / "figures"
_BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Rows by name, each with its cells by column: an `Estimate`, a number or text.
Table = Mapping[str, Mapping[str, Any]]


def save(name: str, table: Table) -> None:
    """Write `results/NAME.json`, in which an estimate is [value, low, high]."""
    rows = [
        f" {json.dumps(row, ensure_ascii=False)}: "
        + json.dumps(cells, ensure_ascii=False, default=lambda cell: cell.to_json())
        for row, cells in table.items()
    ]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def from_columns(columns: Table) -> Table:
    """The table that has these columns, each with its cells by row."""
    rows = dict.fromkeys(row for cells in columns.values() for row in cells)
    return {row: {name: own[row] for name, own in columns.items() if row in own} for row in rows}


def _load(name: str) -> Table:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def update(name: str, rows: Table) -> None:
    """Replace or add some rows of a table that several stages share."""
    save(name, {**(_load(name) if (RESULTS / f"{name}.json").exists() else {}), **rows})


def markdown(name: str) -> str:
    """A result file as a table."""
    return formatted(_load(name))


def formatted(table: Table) -> str:
    """A table in Markdown."""
    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    for row, cells in table.items():
        lines.append(
            [row, *(_cell(cells.get(column, ""), "Δ" in row + column) for column in columns)]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(cell: Any, signed: bool) -> str:
    pattern = "+.4f" if signed else ".3f"
    cell = cell.to_json() if hasattr(cell, "to_json") else cell
    if isinstance(cell, list):
        value, low, high = (format(number, pattern).replace("-", "−") for number in cell)
        return f"{value} ({low}, {high})"
    return format(cell, pattern) if isinstance(cell, float) else str(cell)


def refreshed(page: Path) -> str:
    """A page's text with each marked table made anew."""
    text = page.read_text(encoding="utf-8")
    return _BLOCK.sub(lambda block: block[1] + markdown(block[2]) + block[3], text)


def refresh_docs() -> None:
    """Bring the README and the docs in line with the result files."""
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        page.write_text(refreshed(page), encoding="utf-8")
