"""`python -m tests.public_surface > tests/public_api.txt` lists what users may rely on."""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

from flax import linen, nnx

import uajax
from uajax.cli.parser import build_parser

# The methods that the manual's API page leaves out.
SITE = (Path(__file__).parents[1] / ".ci" / "mkdocs.yml").read_text(encoding="utf-8")
INTERNAL = re.findall(r'- "!(.*)"', SITE)


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("uajax")


def _default(value):
    if inspect.isfunction(value) or inspect.isclass(value) or " at 0x" in repr(value):
        return getattr(value, "__name__", "...")
    return f"{type(value).__name__}()" if _is_ours(value) else repr(value)


def _signature(function, inherited=()):
    words = []
    for p in inspect.signature(function).parameters.values():
        if p.name == "self" or p.name in inherited:
            continue
        if p.kind == p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words.append(stars + p.name + ("" if p.default is p.empty else f"={_default(p.default)}"))
    return f"({', '.join(words)})"


def _class(name, kind):
    # Flax's own options follow Flax's releases.
    foreign = [b for b in kind.__mro__ if dataclasses.is_dataclass(b) and not _is_ours(b)]
    inherited = {field.name for base in foreign for field in dataclasses.fields(base)}
    inherited |= {"parent", "name"} if issubclass(kind, linen.Module) else set()
    maker = kind.__init__ if issubclass(kind, nnx.Module) else kind
    yield name + ("" if issubclass(kind, Exception) else _signature(maker, inherited))
    members = {k: v for b in kind.__mro__[::-1] if _is_ours(b) for k, v in vars(b).items()}
    for key, member in sorted(members.items()):
        member = getattr(member, "__func__", member)
        if any(re.search(pattern, key) for pattern in INTERNAL):
            continue
        if inspect.isfunction(member) and _is_ours(member):
            yield f"{name}.{key}{_signature(member, {'cls'})}"
        elif isinstance(member, property):
            yield f"{name}.{key}"


def _module(module):
    for key in module.__all__:
        name, thing = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.ismodule(thing):
            yield from _module(thing)
        elif inspect.isclass(thing):
            yield from _class(name, thing)
        else:
            yield name + (_signature(thing) if callable(thing) else f" = {thing!r}")


def _commands():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        words = [w for a in parser._actions[1:] for w in a.option_strings or [a.dest.upper()]]
        yield " ".join(["uajax", name, *words])


def surface():
    return [*_module(uajax), *_module(uajax.estimators), *_commands()]


if __name__ == "__main__":
    print("\n".join(surface()))
