"""`python -m experiments [STAGE ...]` runs stages, all by default, and rewrites the docs' tables.

Finished trainings and predictions are kept in `experiments/work`, so a killed run goes on where
it was. Delete that folder after changing the model.
"""

import argparse
import warnings

import uajax
from experiments import claims, coverage, guarantees, headline, tables
from experiments.events import answers, cohorts, doubt, printed, simulator
from experiments.images import comparison
from experiments.pretrained import comparison as pretrained
from experiments.survival import landmarks, references, simulation

STAGES = {
    "doubt": doubt.doubted_readings,
    "faults": doubt.injected_faults,
    "answers": answers.run,
    "simulator": simulator.run,
    "cohorts": cohorts.run,
    "printed": printed.run,
    "coverage": coverage.run,
    "survival-references": references.run,
    "survival-simulation": simulation.run,
    "pbcseq": landmarks.on_pbcseq,
    "turbofan-failure": landmarks.on_turbofan,
    # The rest are of RETAIN, the transformer and the layers.
    "headline": headline.run,
    "transformer": headline.run_transformer,
    "guarantees": guarantees.run,
    "paper": claims.run,
    "images": comparison.run,
    "pretrained": pretrained.run,
}

parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
stages = parser.parse_args().stages or list(STAGES)
if unknown := set(stages) - set(STAGES):
    parser.error(f"no stage is named {min(unknown)}; choose from {', '.join(STAGES)}")
warnings.simplefilter("ignore", uajax.UajaxWarning)  # much of the data here is damaged on purpose
for stage in stages:
    STAGES[stage]()
tables.refresh_docs()
