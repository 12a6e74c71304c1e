"""Flax Linen modules over the ops. This file imports none, since `uajax --help` reads it."""

# By the names that settings and saved runs use, in the form of `pkgutil.resolve_name`.
MODELS = {
    "events": "uajax.models.events:EventAttention",
    "retain": "uajax.models.retain:Retain",
    "transformer": "uajax.models.transformer:Transformer",
}
