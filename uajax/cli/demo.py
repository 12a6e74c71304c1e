"""The main job on a simulated cohort, through the same files as real data."""

from pathlib import Path
from typing import Any

from uajax._runtime.files import to_json, write_atomically
from uajax.data import read, simulate
from uajax.data.formats.physionet import write_physionet
from uajax.errors import UajaxError
from uajax.metrics import auroc
from uajax.report import write_explanation, write_report
from uajax.runs.evaluation import assess
from uajax.runs.predictions import write_predictions
from uajax.runs.run import Run
from uajax.runs.settings import Settings
from uajax.runs.training import train

CASES = {"train": 3000, "test": 1000}
SETTINGS = Settings()


def run_demo(folder: Path, *, overwrite: bool) -> tuple[Run, dict[str, Any]]:
    """Fill `folder`. Returns the run and its evaluation, with how it compares to the `truth`."""
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not overwrite):
        raise UajaxError("is not an empty folder; choose another, or add --overwrite", path=folder)
    for seed, (name, cases) in enumerate(CASES.items()):
        cohort, truth = simulate(cases, seed=seed)
        write_physionet(cohort, folder / f"set-{name}", folder / f"Outcomes-{name}.txt")
    run = train(read(folder / "set-train"), SETTINGS, out=folder / "run", overwrite=True)
    test, labels = read(folder / "set-test").labelled()
    prediction = run.predict(test)
    result = assess(run, test, prediction, run.rows(test), seed=0)
    result["truth"] = {
        "best_auroc": float(auroc(truth.risk, labels)),
        "sigma_auroc": float(auroc(prediction.sigma, truth.noisy_measurements)),
    }
    write_atomically(folder / "evaluation.json", to_json(result) + "\n")
    write_predictions(folder / "predictions.csv", run, test, prediction)
    write_explanation(folder / "explanation.png", run, test, test.ids[prediction.mean.argmax()])
    write_report(folder / "report.html", run, test)
    return run, result
