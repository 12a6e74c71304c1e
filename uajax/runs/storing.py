"""A run as a folder: `run.json`, and the weights file that it names."""

import dataclasses
import hashlib
import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from uajax._runtime import archives
from uajax._runtime.files import write_atomically
from uajax.data.preprocessing import Preprocessor
from uajax.data.records import RecordPreprocessor
from uajax.decisions import Rule
from uajax.errors import UajaxError, warn
from uajax.inference.draws import as_ensemble
from uajax.models import MODELS
from uajax.runs.folder import CHECKPOINT, MANIFEST, RUN, UNFINISHED, WEIGHTS, tidy
from uajax.runs.outcomes.choosing import likelihood_types
from uajax.runs.run import Run
from uajax.runs.settings import Settings
from uajax.training.progress import History
from uajax.types import Hyper, TrainState

_REMEDY = "restore the run from a copy, or train it again"


def _model_name(run: Run) -> str | None:
    return next((n for n, place in MODELS.items() if type(run.model) is resolve_name(place)), None)


def can_save(run: Run) -> bool:
    """Whether a run can be rebuilt from JSON, which runs no code."""
    known = run.likelihood is None or type(run.likelihood) in likelihood_types().values()
    return known and _model_name(run) is not None


def save(path: str | Path, run: Run, *, overwrite: bool = False) -> None:
    """Write a run to a folder. After a kill the folder holds the old run or the new one, whole."""
    folder = Path(path)
    RUN.check(folder, may_hold=overwrite)
    if not can_save(run):
        raise UajaxError("only our models and likelihoods can be saved; store your own parameters")
    state = jax.device_get(as_ensemble(run.state))
    arrays = {
        "params": state.params,
        "hyper": state.hyper._asdict(),
        "step": np.atleast_1d(run.state.step),
        "history": run.history._asdict() if run.history else {},
    }
    raw = archives.pack(flatten_dict(arrays, sep="/"))
    digest = hashlib.sha256(raw).hexdigest()
    # The name changes with the content, so the old manifest stays valid until it is replaced.
    name = f"weights-{digest[:12]}.npz"
    options = [f.name for f in dataclasses.fields(run.model) if f.name not in ("parent", "name")]
    manifest = {
        "format_version": archives.FORMAT_VERSION,
        "weights": {"file": name, "sha256": digest},
        "model": {
            "type": _model_name(run),
            **{key: getattr(run.model, key) for key in options},
        },
        # Its options change only gradients, so a saved run needs none.
        "likelihood": run.likelihood and type(run.likelihood).__name__.lower(),
        "names": run.names,
        "settings": run.settings and dataclasses.asdict(run.settings),
        "temperature": float(run.temperature),
        # As text, since JSON has no infinity.
        "rule": {"score": run.rule.score, "thresholds": [str(t) for t in run.rule.thresholds]},
        "conformal": None if run.conformal is None else [str(t) for t in run.conformal],
        "preprocessor": run.preprocessor and run.preprocessor.to_json(),
        "provenance": run.provenance,
    }
    manifest = json.loads(json.dumps(manifest))
    manifest["checksum"] = _checksum(manifest)
    write_atomically(folder / name, raw)
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")
    tidy(folder, keep=name)


def load(path: str | Path) -> Run:
    """Read a run that `save` or `uajax train` wrote. Its state has a member axis."""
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
            arrays = unflatten_dict(archives.unpack(raw), sep="/")
        return _build(manifest, arrays)


def _checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _preprocessor(saved: dict[str, Any]) -> Preprocessor:
    return (RecordPreprocessor if "habits" in saved else Preprocessor).from_json(saved)


def _build(manifest: dict[str, Any], arrays: dict[str, Any]) -> Run:
    options = {key: value for key, value in manifest["model"].items() if key != "type"}
    negative, positive = map(float, manifest["rule"]["thresholds"])
    likelihood: Any = manifest.get("likelihood")
    return Run(
        model=resolve_name(MODELS[manifest["model"]["type"]])(**options),
        state=TrainState(arrays["params"], None, arrays["step"], Hyper(**arrays["hyper"])),
        preprocessor=manifest["preprocessor"] and _preprocessor(manifest["preprocessor"]),
        settings=manifest["settings"] and Settings(**manifest["settings"]),
        temperature=manifest["temperature"],
        rule=Rule(manifest["rule"]["score"], (negative, positive)),
        conformal=manifest["conformal"] and np.array(manifest["conformal"], float),
        history=History(**arrays["history"]) if "history" in arrays else None,
        provenance=manifest["provenance"],
        likelihood=likelihood and likelihood_types()[likelihood](),
        names=tuple(manifest.get("names", ())),
    )
