"""Under which heading `--help` lists each flag."""

from argparse import ArgumentParser, _ArgumentGroup

# What the commands that train list before all topics.
FIRST = "out labels task static ignore keep window duration sensitivity seed"

_TOPICS = {
    "tables and labels": "labels task event static dictionary plan per_step outcome",
    "choosing inputs and cases": "ignore keep allow_leak window min_stay max_variables",
    "columns, if they are not found by name": "columns id_column subject_column time_column "
    "variable_column value_column unit_column error_column start_column end_column "
    "prediction_column",
    "times and values": "time_unit day_first max_gap decimal missing categorical case_sensitive "
    "rename convert",
    "a time to an event": "duration censored entry landmark origin horizon",
    "alerts and declining": "sensitivity alert_rate threshold coverage score samples calibrate",
    "guarantees": "max_risk max_missed delta conformal conformal_by_class holdout",
    "the model": "model preset attention posterior pooling rises falls penalty ensemble steps "
    "step_hours",
    "running": "out seed validation resume devices",
    "gradient steps, which the default model does not need": "epochs patience batch_size "
    "learning_rate dropout bound train_samples",
    "RETAIN and the transformer": "embedding_size hidden_size layers heads channels",
}

Headings = dict[str, _ArgumentGroup]


def headings(parser: ArgumentParser, first: str = "") -> Headings:
    """For each flag's name, the group to add it to. `--help` leaves out groups that stay empty."""
    main = parser.add_argument_group("the flags that most people need")
    groups: Headings = {}
    for title, names in _TOPICS.items():
        groups |= dict.fromkeys(names.split(), parser.add_argument_group(title))
    return groups | dict.fromkeys(first.split(), main)
