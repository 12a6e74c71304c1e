"""`python -m tests.api_page` writes `docs/api.md` from the public signatures and docstrings."""

import inspect
import re
import textwrap
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import uajax
from tests.public_surface import surface

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

INTRODUCTION = """\
# API

This page lists every public name, by task. These names keep working in later releases, and anything
else may change. `help(uajax.NAME)` prints the whole docstring, with every argument and often an
example. The [glossary](glossary.md) defines the terms, and the [tutorial](tutorial.md) shows the
main functions at work.

A random key is the first argument, options are keyword-only, and in a mask True means "real" and
False means "padding". The exception is `dot_product_attention`, which follows JAX's function of
that name. Shapes use N for cases, T for steps, F for variables, C for classes, S for draws of the
weights and R for draws of the attention's noise.

A function that takes probabilities or labels accepts lists and NumPy, pandas or JAX arrays of any
real type, and reads a column [N, 1] as [N]. It refuses other shapes, and logits given as
probabilities.

<!-- Written by `python -m tests.api_page` from the code. Change the docstrings, not this page. -->
"""

# Each section's names in the order shown. A module stands for the rest of its names.
SECTIONS = {
    "Attention": "attend dot_product_attention ops.gaussian_scores ops.squash_scores ops",
    "Flax layers": "layers",
    "Training on arrays": "Batch Measurements Hyper negative_elbo LossInfo init TrainState "
    "train_step fit History Progress laplace sweep Sweep device_mesh",
    "Predicting and explaining on arrays": "predict Prediction predict_grid explain Explanation "
    "Term",
    "Models": "EventAttention Retain Transformer Keys Output likelihoods faults",
    "Reading data": "data.read data.from_arrays data.to_batch data.simulate data",
    "Training and using a run": "train Settings Run Rows Explained evaluate save load recalibrate "
    "crossval CrossValidation train_sweep",
    "Metrics and uncertainty": "metrics.auroc metrics.auprc metrics uncertainty",
    "Calibration and declining": "calibration decisions",
    "Figures and reports": "report.write_report report.write_explanation report",
    "scikit-learn": "estimators",
    "Errors": "UajaxError DivergedError UajaxWarning",
}
# These also get the list of their fields.
IN_FULL = "Batch Measurements Hyper Prediction Output"


def _docstring(thing, *, in_full):
    """Its first paragraph or, in full, all but its examples, with its arguments as a list."""
    paragraphs = inspect.cleandoc(thing.__doc__ or "").split("\n\n")
    shown = []
    for paragraph in paragraphs if in_full else paragraphs[:1]:
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:"):
            items = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", body, re.MULTILINE)
            shown.append("\n".join(f"- `{name}`: {_line(text)}" for name, text in items))
        elif title != "Examples:":
            shown.append(_line(paragraph))
    return "\n\n".join(shown)


def _line(text):
    """One line of Markdown. Outside code, a star or an angle bracket is only itself."""
    return re.sub(r"(`[^`]*`)|[*<]", lambda m: m[1] or "\\" + m[0], " ".join(text.split()))


def _entry(name, lines, thing):
    """A function, constant or class, whose `lines` are its own signature and then its methods'."""
    first, *methods = (re.sub(r"<factory>|\b_\w+\(\)", "...", line) for line in lines)
    parts = [textwrap.fill(first, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)]
    if callable(thing):
        parts.append(_docstring(thing, in_full=name in IN_FULL.split()))
    items = []
    for method in (line.removeprefix(f"uajax.{name}") for line in methods):
        text = _docstring(getattr(thing, re.match(r"\.(\w+)", method)[1]), in_full=False)
        items.append(f"- `{method}`" + (f": {text}" if text else ""))
    if items and name in IN_FULL.split():
        parts.append("Its methods:")
    return "\n\n".join(filter(None, [f"### {name}", *parts, "\n".join(items)]))


def _owner(line):
    """The name of the function or class that a line of the surface belongs to."""
    thing, parts = uajax, re.match(r"uajax\.([\w.]+)", line)[1].split(".")
    for count, part in enumerate(parts, start=1):
        if not inspect.ismodule(thing := getattr(thing, part)):
            return ".".join(parts[:count])
    raise AssertionError(line)


def page():
    """The page's text. A public name that no section has is an error."""
    lines = [line for line in surface() if line.startswith("uajax.")]
    left = {name: list(own) for name, own in groupby(lines, _owner)}
    links = (f"- [{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts, seen = [INTRODUCTION + "\n" + "\n".join(links)], {}
    for title, words in SECTIONS.items():
        parts.append(f"## {title}")
        for word in words.split():
            for name in [name for name in left if f"{name}.".startswith(f"{word}.")]:
                thing, own = attrgetter(name)(uajax), left.pop(name)
                if (first := seen.setdefault(id(thing), name)) == name:
                    parts.append(_entry(name, own, thing))
                else:
                    parts.append(f"### {name}\n\nThis is the same as `uajax.{first}`.")
    assert not left, f"give {', '.join(left)} a place in SECTIONS"
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
