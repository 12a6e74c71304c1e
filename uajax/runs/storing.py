"""A run as a folder: `run.json`, the weights file that it names, and its subjects' ids apart."""

import dataclasses
import hashlib
import json
from collections import ChainMap
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from uajax._runtime import archives
from uajax._runtime.files import write_atomically
from uajax._runtime.locks import holding
from uajax.core.draws import as_ensemble
from uajax.core.fitted import Fitted
from uajax.core.progress import History
from uajax.data.listing import ListingPreprocessor
from uajax.data.preprocessing import Preprocessor
from uajax.decisions import Rule
from uajax.errors import UajaxError, warn
from uajax.likelihoods import Likelihood
from uajax.models import MODELS
from uajax.runs import templates
from uajax.runs.defaults import stored_settings
from uajax.runs.folder import CHECKPOINT, MANIFEST, RUN, SUBJECTS, UNFINISHED, WEIGHTS, tidy
from uajax.runs.outcomes.choosing import likelihood_types
from uajax.runs.run import Run, checked_run
from uajax.types import Hyper, Model, TrainState

_REMEDY = "restore the run from a copy, or train it again"
# The models that a run can name, and which need no code of the user's to open.
_BUILT_IN = ChainMap(MODELS, {"events-2": "uajax.runs.format2.model:StoredEvents"})


def _model_name(run: Run) -> str | None:
    place = f"{type(run.model).__module__}:{type(run.model).__name__}"
    return next((name for name, where in _BUILT_IN.items() if where == place), None)


def _migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """The model of a manifest, as today's format describes it."""
    saved, inputs = manifest["model"], manifest["preprocessor"] or {}
    if saved["type"] != "events" or manifest["format_version"] >= 3:
        return saved
    steps = inputs["hours"] / inputs["step_hours"] if inputs.get("step_hours") else 1.0
    return saved | {"type": "events-2", "window_steps": steps}


def save(path: str | Path, run: Run, *, overwrite: bool = False) -> None:
    """Write a run to a folder. After a kill the folder holds the old run or the new one, whole.

    What `fit` trained is saved as `Run(model, state)`. Of a model of your own only the arrays are
    stored, so a bare state will do too.
    """
    folder = Path(path)
    RUN.check(folder, may_hold=overwrite)
    run = Run(None, run) if isinstance(run, TrainState) else checked_run(run)
    state, layout = jax.device_get(as_ensemble(run.state)), None
    if (kind := _model_name(run)) is None:
        model = templates.describe(run.model)
    else:
        names = [f.name for f in dataclasses.fields(run.model) if f.name not in ("parent", "name")]
        model = {"type": kind, **{name: getattr(run.model, name) for name in names}}
    params = state.params
    if kind is None or isinstance(params, Fitted):
        layout, params = templates.pack(params)
    arrays = {
        "params": params,
        "hyper": state.hyper._asdict(),
        "step": np.atleast_1d(run.state.step),
        "history": run.history._asdict() if run.history else {},
    }
    raw = archives.pack(archives.by_path(arrays))
    digest = hashlib.sha256(raw).hexdigest()
    # The name changes with the content, so the old manifest stays valid until it is replaced.
    name = f"weights-{digest[:12]}.npz"
    names_of = {kind: name for name, kind in likelihood_types().items()}
    manifest = {
        "format_version": archives.FORMAT_VERSION,
        "weights": {"file": name, "sha256": digest},
        "model": model,
        "layout": layout,
        # Its options change only gradients, so a saved run needs none.
        "likelihood": run.likelihood and names_of.get(type(run.likelihood), templates.OWN),
        "outputs": run.outputs,
        "details": run.details,
        "names": run.names,
        "settings": run.settings and dataclasses.asdict(run.settings),
        "temperature": float(run.temperature),
        # As text, since JSON has no infinity.
        "rule": {
            "score": run.rule.score,
            "thresholds": [str(t) for t in run.rule.thresholds],
            "points": [float(point) for point in run.rule.points],
        },
        "conformal": None if run.conformal is None else [str(t) for t in run.conformal],
        "preprocessor": run.preprocessor and run.preprocessor.to_json(),
        "provenance": {key: value for key, value in run.provenance.items() if key != "subjects"},
    }
    manifest = json.loads(json.dumps(manifest))
    manifest["checksum"] = _checksum(manifest)
    with holding(folder):
        write_atomically(folder / name, raw)
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
        if "subjects" in run.provenance:
            listed = {"weights": name, "subjects": run.provenance["subjects"]}
            write_atomically(folder / SUBJECTS, json.dumps(listed) + "\n")
        else:
            (folder / SUBJECTS).unlink(missing_ok=True)
        tidy(folder, keep=name)


def load(
    path: str | Path,
    *,
    model: Model | None = None,
    params: PyTree = None,
    likelihood: Likelihood | None = None,
) -> Run:
    """Read a run that `save` or `uajax train` wrote. Its state has a member axis.

    No code is stored or run, so what is your own must be given again.

    Args:
        path: the run's folder.
        model: your model, built as it was. An NNX module is not changed; the run has a copy with
            the saved values.
        params: an example of its parameters, if they are not dictionaries, lists and tuples.
        likelihood: your likelihood.
    """
    folder = Path(path)
    file = folder / MANIFEST
    if not file.is_file():
        if (folder / CHECKPOINT).is_file():
            raise UajaxError("is unfinished; finish it with uajax train --resume", path=folder)
        cause = "is not a run" if folder.exists() else "does not exist"
        raise UajaxError(f"{cause}; give the folder that uajax train --out made", path=folder)
    if (folder / UNFINISHED).exists():
        warn(f"{folder}: using the model from before a training that --resume has yet to finish")
    with archives.reporting_damage(file, _REMEDY):
        manifest = json.loads(file.read_bytes())
        archives.check_version(manifest, file)
        if manifest.pop("checksum") != _checksum(manifest):
            raise ValueError("its content does not match its checksum")
        if not WEIGHTS.fullmatch(manifest["weights"]["file"]):
            raise ValueError("it names no weights file")
        weights = folder / manifest["weights"]["file"]
        with archives.reporting_damage(weights, _REMEDY):
            raw = weights.read_bytes()
            if hashlib.sha256(raw).hexdigest() != manifest["weights"]["sha256"]:
                raise ValueError("its content does not match its checksum")
            arrays = archives.nested(archives.unpack(raw))
        manifest["provenance"] |= _subjects(folder / SUBJECTS, weights.name)
        try:
            return _build(manifest, arrays, *_model(manifest, arrays, model, params), likelihood)
        except UajaxError as error:
            raise UajaxError(str(error), path=folder) from None


def _subjects(file: Path, weights: str) -> dict[str, Any]:
    """The provenance's `subjects`, if the file is there. No prediction needs them."""
    try:
        listed = json.loads(file.read_bytes())
        if listed["weights"] == weights:
            return {"subjects": dict(listed["subjects"])}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    warn(f"{file}: is damaged or of another run, so no case is checked against the training ids")
    return {}


def _checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _preprocessor(saved: dict[str, Any]) -> Preprocessor:
    if "habits" in saved:
        return resolve_name("uajax.runs.format2.records:StoredPreprocessor").from_json(saved)
    return (ListingPreprocessor if "ranges" in saved else Preprocessor).from_json(saved)


def _model(
    manifest: dict[str, Any], arrays: dict[str, Any], model: Model | None, like: PyTree
) -> tuple[Model, PyTree]:
    """The model and its parameters."""
    saved, params = _migrated(manifest), arrays["params"]
    if saved["type"] == templates.OWN:
        like = templates.template_params(saved, model, like)
    elif model is None or type(model) is resolve_name(_BUILT_IN[manifest["model"]["type"]]):
        fields = {name: value for name, value in saved.items() if name != "type"}
        model = resolve_name(_BUILT_IN[saved["type"]])(**fields)
    else:
        raise UajaxError(f"holds the model {saved['type']}, and not yours; leave `model` out")
    if manifest.get("layout"):
        params = templates.unpack(manifest["layout"], params, like)
    return templates.with_weights(model, params), params  # type: ignore[arg-type]


def _build(
    manifest: dict[str, Any],
    arrays: dict[str, Any],
    model: Model,
    params: PyTree,
    likelihood: Likelihood | None,
) -> Run:
    negative, positive = map(float, manifest["rule"]["thresholds"])
    points = tuple(manifest["rule"].get("points", ()))
    if likelihood is None and (name := manifest.get("likelihood")):
        if name == templates.OWN:
            raise UajaxError("was fitted with a likelihood of your own; give it as `likelihood`")
        likelihood = likelihood_types()[name]()
    return Run(
        model=model,
        state=TrainState(params, None, arrays["step"], Hyper().extend(**arrays["hyper"])),
        preprocessor=manifest["preprocessor"] and _preprocessor(manifest["preprocessor"]),
        settings=manifest["settings"] and stored_settings(manifest["settings"]),
        temperature=manifest["temperature"],
        rule=Rule(manifest["rule"]["score"], (negative, positive), points),
        conformal=manifest["conformal"] and np.array(manifest["conformal"], float),
        history=History(**arrays["history"]) if "history" in arrays else None,
        provenance=manifest["provenance"],
        likelihood=likelihood,
        outputs=manifest.get("outputs"),
        details=manifest.get("details", {}),
        names=tuple(manifest.get("names", ())),
    )
