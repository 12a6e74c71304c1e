"""Flax Linen modules over the ops."""

from uajax.models.additive import Additive
from uajax.models.retain import Retain
from uajax.models.transformer import Transformer

# By the names that settings and saved runs use.
MODELS: dict[str, type[Additive]] = {"retain": Retain, "transformer": Transformer}
