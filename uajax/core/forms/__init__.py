"""The forms of a model: a function, or a Linen, NNX or Equinox module.

A model's `params` hold all of its arrays, so they are averaged, swept and saved as one tree. The
optimiser sees the trained ones. The others, such as batch statistics, are carried along.

The libraries are slow to import, and whoever has a module has imported its library. So a form is
imported only when it is met.
"""

import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from pkgutil import resolve_name

from jaxtyping import Array, PyTree

from uajax.core.forms.function import CASES, Function, Mode, arguments
from uajax.errors import UajaxError
from uajax.types import Model

__all__ = ["CASES", "Mode"]

_FORMS = {
    "flax.linen": "uajax.core.forms.linen:Linen",
    "flax.nnx": "uajax.core.forms.nnx:Nnx",
    "equinox": "uajax.core.forms.equinox:Equinox",
}
# The libraries whose modules hold their values, and the argument that seeds those.
_SEEDED_BY = {"flax.nnx": "rngs", "equinox": "key"}


def library_of(model: object) -> str | None:
    """Whose module it is, or whose class of modules, perhaps with some arguments given."""
    inner = model.func if isinstance(model, partial) else model
    kind = inner if isinstance(inner, type) else type(model)
    imported = (name for name in _FORMS if hasattr(sys.modules.get(name), "Module"))
    return next((name for name in imported if issubclass(kind, sys.modules[name].Module)), None)


def is_module(model: object) -> bool:
    """Whether it is a module that holds its values, as those of NNX and Equinox do."""
    return library_of(model) in _SEEDED_BY and not isinstance(model, type | partial)


def is_module_class(model: object) -> bool:
    """Whether it is the class of such a module, perhaps with some arguments given."""
    return library_of(model) in _SEEDED_BY and isinstance(model, type | partial)


def as_model(model: Model) -> Model:
    """In a form that keys compiled programs by what it computes."""
    if isinstance(model, type) or is_module_class(model) or not callable(model):
        raise UajaxError(
            f"the model is {model!r}; give an instance of a module that has "
            "`__call__(keys, case, hyper)`, or a function of (params, keys, case, hyper)"
        )
    library = library_of(model)
    if library and not _takes_three(type(model).__call__):
        raise UajaxError(
            f"{type(model).__name__} must be called as (keys, case, hyper); wrap it in a module "
            "that is, and that gives it case.x"
        )
    return resolve_name(_FORMS[library])(model) if library in _SEEDED_BY else model


@cache
def _takes_three(call: Callable[..., object]) -> bool:
    try:
        inspect.signature(call).bind(*[None] * 4)
    except TypeError:
        return False
    return True


def form_of(model: Model) -> Function:
    """The form that suits it."""
    if isinstance(model := as_model(model), Function):
        return model
    library = library_of(model)
    return resolve_name(_FORMS[library])(model) if library else Function(model)


def options_of(model: Model) -> list[str]:
    """What a sweep can vary: a Linen module's fields, the arguments of a module's class, or a
    function's beyond the usual four."""
    if is_module_class(model):
        return [name for name in arguments(model) if name not in _SEEDED_BY.values()]
    return form_of(model).options()


def variant(
    key: Array, model: Model, params: PyTree, options: Mapping[str, Hashable]
) -> tuple[Model, PyTree]:
    """The model with these options; and `params`, which as a function gets those that it names."""
    if inspect.isfunction(params):
        named = {name: options[name] for name in arguments(params)[1:] if name in options}
        params = partial(params, **named)
    if not is_module_class(model):
        return form_of(model).with_options(options) if options else model, params
    if library_of(model) == "equinox":
        return model(**options, key=key), params
    return model(**options, rngs=sys.modules["flax.nnx"].Rngs(key)), params
