"""`init`, `train_step` and `fit`. They take any model, likelihood and optimiser."""

from uajax.training.fitting import fit
from uajax.training.progress import History, Progress
from uajax.training.step import init, train_step

__all__ = ["History", "Progress", "fit", "init", "train_step"]
