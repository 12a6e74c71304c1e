"""`python -m experiments.benchmark [TASK ...]` compares the default model with its peers.

With no task named, it runs them all and rewrites the docs' tables. Predictions are kept in
`experiments/work/benchmark`. Delete the folder `uajax` in it after changing the model.
"""

import argparse
import warnings

import numpy as np

import uajax
from experiments import tables
from experiments.benchmark import predictions, scores
from experiments.benchmark.peers import PEERS
from experiments.benchmark.tasks import TASKS


def _predicted(task: str, seeds: int) -> scores.ByModel:
    peers = {peer: predictions.of_peer(peer, task)[None] for peer in PEERS}
    if not seeds:
        return peers
    count = 1 if TASKS[task].slow else seeds
    return {scores.OURS: np.array([predictions.of_uajax(task, n) for n in range(count)]), **peers}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmark", description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument(
        "--seeds",
        type=int,
        default=3,
        metavar="N",
        help="of uajax (3); a task with a label at each step has one, and 0 runs the peers alone",
    )
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"no task is named {min(unknown)}; choose from {', '.join(TASKS)}")
    warnings.simplefilter("ignore", uajax.UajaxWarning)
    found = {task: _predicted(task, options.seeds) for task in options.tasks or TASKS}
    is_whole = options.seeds and not options.tasks
    results = {"benchmark": scores.all_tasks(found)}
    if "mortality" in found and options.seeds:
        results["events-mortality"] = scores.mortality(found["mortality"])
    for name, table in results.items():
        print(tables.formatted(table))
        if is_whole:
            tables.save(name, table)
    if is_whole:
        tables.refresh_docs()


if __name__ == "__main__":
    main()
