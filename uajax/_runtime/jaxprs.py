"""What depends on what in a traced program."""

from collections.abc import Sequence
from itertools import compress

from jax.extend.core import Jaxpr, Var, jaxprs_in_params


def last_used(jaxpr: Jaxpr, wanted: Sequence[bool] = (True,)) -> list[int]:
    """The inputs that the `wanted` results depend on, from the one that is read last."""
    numbers, order = {var: n for n, var in enumerate(jaxpr.invars)}, []
    needed = {var for var in compress(jaxpr.outvars, wanted) if isinstance(var, Var)}
    for equation in reversed(jaxpr.eqns):
        if not any(wanted := [var in needed for var in equation.outvars]):
            continue
        inner, read = equation.params.get("jaxpr"), equation.invars
        if inner is not None and len((inner := getattr(inner, "jaxpr", inner)).invars) == len(read):
            is_loop = equation.primitive.name == "scan"  # whose other results come round again
            read = [
                read[n] for n in last_used(inner, [is_wanted or is_loop for is_wanted in wanted])
            ]
        variables = [var for var in read if isinstance(var, Var)]
        needed.update(variables)
        order += [numbers[var] for var in variables if var in numbers]
    return list(dict.fromkeys(order))


def draws_without(jaxpr: Jaxpr, keyed: set[Var]) -> bool:
    """Whether any random bits do not depend on the `keyed` variables."""
    for equation in jaxpr.eqns:
        marks = [isinstance(var, Var) and var in keyed for var in equation.invars]
        if equation.primitive.name == "random_bits" and not any(marks):
            return True
        for inner in jaxprs_in_params(equation.params):
            is_call = equation.primitive.name == "jit"  # a loop may carry a key to any argument
            pairs = zip(inner.invars, marks if is_call else [any(marks)] * len(inner.invars))  # noqa: B905
            if draws_without(inner, {var for var, mark in pairs if mark}):
                return True
        keyed.update(equation.outvars if any(marks) else ())
    return False
