"""What differs in two artifacts' manifests and files."""

from __future__ import annotations

import difflib
import json
from typing import Any

from canc.diffing.changes import Change, changes
from canc_runtime.artifact import Artifact

_SPEC = "spec.canspec"
_DESCRIBED = {"digest", "files", "sources", "cascade", "cost", "models", "validation", "kind", "target", "versions"}
_HASH_DIGITS = 12


def compare_contents(old: Artifact, new: Artifact) -> dict[str, list[Change]]:
    """By section, without the empty ones. Together the sections cover the whole manifest."""
    before, after = _parts(old), _parts(new)
    sections = {}
    for name in before:
        if name in ("spec", "cascade"):
            sections[name] = _lines(before[name], after[name])
        else:
            sections[name] = changes(before[name], after[name], ranked=name not in ("cost", "build"))
    sections["profile"].sort(key=lambda change: change.path[-1] == "frames_seen")  # it is not a limit
    return {name: found for name, found in sections.items() if found}


def _parts(artifact: Artifact) -> dict[str, Any]:
    manifest: dict[str, Any] = dict(artifact.manifest)
    files = {name: digest[:_HASH_DIGITS] for name, digest in manifest["files"].items()}
    sources, cost = dict(manifest["sources"]), dict(manifest["cost"])
    sources.pop("spec", None)
    data = {name: digest[:_HASH_DIGITS] for name, digest in sources.pop("data", {}).items()}
    stages = {name: dict(own) for name, own in cost.pop("stages").items()}
    layers = {name: own.pop("layers", []) for name, own in stages.items()}
    models = {
        name: {"weights": files.pop(entry["onnx"]), "parameters": sum(layer["parameters"] for layer in layers[name])}
        | entry
        for name, entry in manifest["models"].items()
    }
    profiles = {}
    for name in [name for name in files if name.startswith("profiles/")]:
        profiles[name.removeprefix("profiles/").removesuffix(".json")] = json.loads(
            (artifact.folder / name).read_bytes()
        )
        del files[name]
    return {
        "build": {key: manifest[key] for key in ("kind", "target", "versions")} | sources,
        "spec": (artifact.folder / _SPEC).read_bytes().decode().splitlines() if _SPEC in files else [],
        "data": data,
        "cascade": manifest.get("cascade", []),
        "profile": profiles,
        "models": models,
        "cost": cost,
        "cost by stage": stages,
        "cost by layer": {name: own for name, own in layers.items() if own},
        "validation": manifest.get("validation", {}),
        "interface": {key: value for key, value in manifest.items() if key not in _DESCRIBED},
        "files": files,
    }


def _lines(old: list[str], new: list[str]) -> list[Change]:
    found = []
    for action, first, stop, new_first, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if action != "equal":
            found += [Change((), line, None) for line in old[first:stop]]
            found += [Change((), None, line) for line in new[new_first:new_stop]]
    return found
