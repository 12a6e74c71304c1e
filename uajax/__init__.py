"""Uncertainty-aware attention (Heo et al. 2018) in JAX and Flax.

Names are imported on first use, so that `uajax --help` does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from uajax import calibration as calibration
    from uajax import data as data
    from uajax import decisions as decisions
    from uajax import estimators as estimators
    from uajax import layers as layers
    from uajax import likelihoods as likelihoods
    from uajax import metrics as metrics
    from uajax import ops as ops
    from uajax import report as report
    from uajax import uncertainty as uncertainty
    from uajax.devices import device_mesh as device_mesh
    from uajax.errors import DivergedError as DivergedError
    from uajax.errors import UajaxError as UajaxError
    from uajax.errors import UajaxWarning as UajaxWarning
    from uajax.explanation import Explained as Explained
    from uajax.explanation import Explanation as Explanation
    from uajax.explanation import Term as Term
    from uajax.explanation import explain as explain
    from uajax.models.retain import Retain as Retain
    from uajax.models.transformer import Transformer as Transformer
    from uajax.objective import LossInfo as LossInfo
    from uajax.objective import negative_elbo as negative_elbo
    from uajax.ops import attend as attend
    from uajax.ops import dot_product_attention as dot_product_attention
    from uajax.pipeline.evaluation import evaluate as evaluate
    from uajax.pipeline.train import train as train
    from uajax.prediction import predict as predict
    from uajax.rows import Rows as Rows
    from uajax.run import Run as Run
    from uajax.settings import Settings as Settings
    from uajax.storage import load as load
    from uajax.storage import save as save
    from uajax.sweeps import Sweep as Sweep
    from uajax.sweeps import sweep as sweep
    from uajax.sweeps import train_sweep as train_sweep
    from uajax.training import History as History
    from uajax.training import Progress as Progress
    from uajax.training import fit as fit
    from uajax.training import init as init
    from uajax.training import train_step as train_step
    from uajax.types import Batch as Batch
    from uajax.types import Hyper as Hyper
    from uajax.types import Keys as Keys
    from uajax.types import Output as Output
    from uajax.types import Prediction as Prediction
    from uajax.types import TrainState as TrainState

_SUBMODULES = (
    "calibration",
    "data",
    "decisions",
    "layers",
    "likelihoods",
    "metrics",
    "ops",
    "report",
    "uncertainty",
)
_NAMES = {
    "devices": ("device_mesh",),
    "errors": ("DivergedError", "UajaxError", "UajaxWarning"),
    "explanation": ("Explained", "Explanation", "Term", "explain"),
    "models.retain": ("Retain",),
    "models.transformer": ("Transformer",),
    "objective": ("LossInfo", "negative_elbo"),
    "ops": ("attend", "dot_product_attention"),
    "pipeline.evaluation": ("evaluate",),
    "pipeline.train": ("train",),
    "prediction": ("predict",),
    "rows": ("Rows",),
    "run": ("Run",),
    "settings": ("Settings",),
    "storage": ("load", "save"),
    "sweeps": ("Sweep", "sweep", "train_sweep"),
    "training": ("History", "Progress", "fit", "init", "train_step"),
    "types": ("Batch", "Hyper", "Keys", "Output", "Prediction", "TrainState"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted([*_SUBMODULES, *_HOMES])


def __getattr__(name: str) -> Any:
    if name in (*_SUBMODULES, "estimators"):  # not in __all__, as it needs scikit-learn
        return import_module(f"uajax.{name}")
    if name in _HOMES:
        return getattr(import_module(f"uajax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'uajax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
