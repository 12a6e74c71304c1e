"""A trained model together with all that it needs to answer on new data."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from uajax.data.dataset import Dataset
from uajax.data.preprocessing import Preprocessor
from uajax.decisions import Rule
from uajax.errors import UajaxError
from uajax.explanation import Explained, explain
from uajax.models.retain import Retain
from uajax.prediction import predict
from uajax.settings import Settings
from uajax.training import History
from uajax.types import Batch, Prediction, TrainState

# As fast as threefry on a CPU, several times quicker to compile, and the same under `vmap`.
GENERATOR = "philox4x32"


def seed_key(seed: int) -> Array:
    """The key that a run's seed stands for."""
    if not 0 <= seed < 2**31:
        raise UajaxError(f"the seed is {seed}; give a whole number from 0 to 2^31 - 1")
    return jax.random.key(seed, impl=GENERATOR)


@dataclass(frozen=True, eq=False)
class Run:
    """What `train` returns and `save` stores. `Run(model, state)` wraps a model from `fit`.

    Attributes:
        model: the module.
        state: its parameters and hyperparameters; a trained or loaded run has a member axis.
        preprocessor: turns a `Dataset` into the model's inputs.
        settings: how it was trained.
        temperature: divides each sample's logit.
        rule: gives 0, 1 or `decisions.UNKNOWN` for each case of a prediction.
        conformal: the thresholds of `calibration.conformal_sets`, if sets were asked for.
        history: the training curves.
        provenance: the task, versions, device, generator, data hash and each split's subjects.
    """

    model: Retain
    state: TrainState
    preprocessor: Preprocessor | None = None
    settings: Settings | None = None
    temperature: float = 1.0
    rule: Rule = field(default_factory=Rule)
    conformal: np.ndarray | None = None
    history: History | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> str:
        """What the model predicts."""
        return self.provenance.get("task", "outcome")

    @property
    def samples(self) -> int:
        """The weight draws that a prediction makes by default."""
        return self.settings.samples if self.settings else 30

    def batch(self, data: Dataset | Batch) -> Batch:
        """The model's inputs for a dataset; a `Batch` is passed through."""
        if isinstance(data, Batch):
            return data
        if self.preprocessor is None:
            raise UajaxError("this run was trained on arrays; give it a Batch, from Python")
        return self.preprocessor(data)

    def predict(
        self, data: Dataset | Batch, *, samples: int | None = None, seed: int = 0, **options: Any
    ) -> Prediction:
        """`uajax.predict` with this run's preprocessing and temperature; options go to it."""
        if self.model.classes and "likelihood" not in options:
            raise UajaxError(
                "this model has several logits; give the likelihood it was fitted with"
            )
        samples = self.samples if samples is None else samples
        options = {"samples": samples, "temperature": self.temperature, **options}
        return predict(seed_key(seed), self.model, self.state, self.batch(data), **options)

    def explain(
        self,
        data: Dataset,
        *,
        samples: int | None = None,
        seed: int = 0,
        level: float = 0.9,
        **options: Any,
    ) -> Explained:
        """`uajax.explain` with the data's names, units and hours; options go to it."""
        if self.preprocessor is None or not isinstance(data, Dataset):
            raise UajaxError("arrays have no names or units; explain them with uajax.explain")
        options = {"samples": self.samples if samples is None else samples, **options}
        batch = self.preprocessor(data)
        terms = explain(seed_key(seed), self.model, self.state, batch, level=level, **options)
        return Explained.of(terms, data, self.preprocessor, level)
