"""The paper's experiment: six kinds of attention, four tasks and five seeds, with its model."""

from dataclasses import replace
from functools import partial

import numpy as np

import uajax
from experiments import corruptions
from experiments.common import SEEDS, TASKS, Arrays, cached, labels, physionet, split, summary
from experiments.common import trained as trained_once

KINDS = ("deterministic", "bernoulli", "multinomial", "independent", "ua", "ua+")
# (learning rate, λ / N). The authors' rate of 1e-4 takes ten times the epochs.
CANDIDATES = ((3e-3, 1e-3), (1e-2, 1e-3), (3e-3, 2.5e-4))
SAMPLES = 30
# Four-hour steps. The preset's hourly ones cost four times as much, for 132 trainings.
STEPS = 12


def _train(task: str, kind: str, seed: int, candidate: int) -> uajax.Run:
    def train() -> uajax.Run:
        rate, penalty = CANDIDATES[candidate]
        settings = uajax.Settings.preset(
            "paper",
            attention=kind,
            steps=STEPS,
            learning_rate=rate,
            penalty_per_case=penalty,
            epochs=40,
            patience=5,
            samples=1,  # for the decision rule, which is not used here
            seed=seed,
        )
        training, validation = split(physionet("a", task), seed)
        return uajax.train(training, settings, validation=validation, progress=False)

    return trained_once(f"paper/{task}-{kind}-{seed}-{candidate}", train)


def best_candidate(kind: str) -> int:
    """The candidate with the lowest validation loss for mortality, on the first seed's split."""
    runs = [_train("mortality", kind, 0, candidate) for candidate in range(len(CANDIDATES))]
    return int(np.argmin([np.nanmin(run.history.validation_loss) for run in runs if run.history]))


def _score(task: str, kind: str, seed: int) -> Arrays:
    run = _train(task, kind, seed, best_candidate(kind))
    predict = partial(uajax.Run.predict, seed=seed, noise_samples=1)
    test = run.batch(physionet("b", task))
    if kind != "deterministic":
        return summary(predict(run, test, samples=SAMPLES))
    validation = split(physionet("a", task), seed)[1]
    logits = predict(run, validation, return_samples=True).logits[0, 0]
    temperature = uajax.calibration.fit_temperature(logits, labels(validation))
    sampled = replace(run, model=run.model.clone(attention="mc-dropout"))
    dropout = summary(predict(sampled, test, samples=SAMPLES))
    return {
        **summary(predict(run, test)),
        "scaled_mean": predict(run, test, temperature=temperature).mean,
        **{f"dropout_{name}": value for name, value in dropout.items()},
    }


def scores(task: str, kind: str, seed: int) -> Arrays:
    """One model's prediction on set B. The deterministic one is also given with temperature
    scaling (`scaled_`) and with MC dropout (`dropout_`)."""
    return cached(f"paper/{task}-{kind}-{seed}", partial(_score, task, kind, seed))


def sigma_response(seed: int) -> Arrays:
    """The σ of `ua` on set B's stays, as they are and degraded, and by epoch of training."""

    def compute() -> Arrays:
        run = _train("mortality", "ua", seed, best_candidate("ua"))
        data = physionet("b")
        versions = {
            "intact": data,
            "removed": corruptions.remove(data, 0.75),
            "noisy": corruptions.add_noise(data, 1.0),
        }
        sigma = {n: run.predict(d, samples=2, noise_samples=1).sigma for n, d in versions.items()}
        assert run.history
        return {**sigma, "by_epoch": run.history.sigma_mean[: run.history.best_epoch[0] + 1, 0]}

    return cached(f"paper/sigma-{seed}", compute)


def run_all() -> None:
    """Train and score whatever is not yet in the work folder."""
    for task in TASKS:
        for kind in KINDS:
            for seed in SEEDS:
                scores(task, kind, seed)
    for seed in SEEDS:
        sigma_response(seed)
