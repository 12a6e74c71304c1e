"""A command's files, and whether its data is read whole or shard by shard."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

from uajax.data import Dataset, read, shards
from uajax.data.plan_files import Files, completed, is_plan, load_plan
from uajax.data.sharded.reader import count_rows
from uajax.data.sharded.source import Shards
from uajax.errors import UajaxError

SHARDED_ROWS = 5_000_000
MOST_WHOLE_ROWS = 50_000_000
ONLY_SOME = "only train, predict and evaluate read shard by shard"


def files_read(args: Namespace) -> dict[str, list[Path]]:
    """The files of a command by their role, among them those that a plan names."""
    files = Files(args.data, args.static or [], args.labels or True, args.dictionary or [])
    if plan := args.data[0] if is_plan(args.data[0]) else args.plan:
        files = completed(files, load_plan(plan)[1], plan)
    return {**files._asdict(), "labels": [files.labels] if isinstance(files.labels, Path) else []}


def check_size(args: Namespace, remedy: str) -> None:
    """Refuse data that is too large to be read whole."""
    counts = {k: v for source in files_read(args)["data"] for k, v in count_rows(source).items()}
    if (rows := sum(counts.values())) > MOST_WHOLE_ROWS:
        fewer = f"name one shard, such as {next(iter(counts))}, with --labels"
        raise UajaxError(
            f"has {rows:,} rows, and {MOST_WHOLE_ROWS:,} can be read at once; {remedy}. Or "
            f"{fewer if len(counts) > 1 else 'write a file of fewer cases'}",
            path=args.data[0],
        )


def read_data(args: Namespace, obstacle: str, **options: Any) -> Dataset | Shards:
    """The command's data. An `obstacle` says why it must be read whole."""
    first, *others = files_read(args)["data"]
    if others or args.data[1:]:
        obstacle = obstacle or "to have it read shard by shard, give one folder"
    counts = {} if obstacle else count_rows(first)
    if sum(counts.values()) <= (SHARDED_ROWS if jax.process_count() == 1 else 0):
        check_size(args, obstacle)
        return read(*args.data, **options)
    print(
        f"Reading {sum(counts.values()):,} rows in {len(counts)} files shard by shard",
        file=sys.stderr,
    )
    return shards(args.data[0], **options)


def at_hand(data: Dataset | Shards) -> Dataset:
    """The data, or of shards their sample."""
    return data.sample if isinstance(data, Shards) else data


def has_part(data: Dataset | Shards, name: str) -> bool:
    """Whether any case is in this part. If the sample of shards has none, all are read."""
    parts = at_hand(data).parts
    if isinstance(data, Shards) and parts is not None and name not in parts:
        parts = data.cases.parts
    return parts is not None and name in parts
