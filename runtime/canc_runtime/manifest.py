"""The artifact's manifest.json: what it holds, and the checks that it is whole."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from canc_runtime.errors import ArtifactError

if TYPE_CHECKING:
    from canc_runtime.table_inputs import TableLayout

MANIFEST = "manifest.json"
FORMAT = "canc-artifact"
FORMAT_VERSION = 1
_REBUILD = "build it again, or restore it from a copy"


class WindowEntry(TypedDict):
    size: int
    stride: int
    streams: list[int] | None  # those that it reads, as keys of `Frames.stream`; None for all
    after: list[str]  # the stages whose alerted frames never reach it


class UpdatesEntry(TypedDict):
    """What a pack must agree with, for this detector to load it."""

    variant: str
    layout: str  # 16 bytes in hex: a hash of all that a pack's numbers mean
    keys: list[str]  # the root public keys, 32 bytes each in hex
    capacity: int  # in patterns
    stage: str  # of signatures
    limits: list[str]  # the profile stages that take limits from a pack


class Interface(TypedDict):
    """What the numbers in a detector's verdicts and events stand for."""

    classes: list[str]
    buses: list[str]
    stages: list[str]
    modes: list[str]
    message_names: dict[str, dict[str, str]]  # by bus and ID
    details: dict[str, list[str]]  # by stage
    windows: NotRequired[dict[str, WindowEntry]]  # by stage
    updates: NotRequired[UpdatesEntry]  # of a detector that loads packs


class ModelEntry(TypedDict):
    onnx: str
    function: str
    input_shape: list[int]
    output_shape: list[int]
    scratch_floats: int
    batch_scratch_floats: int
    classify: NotRequired[str]  # the function, in a tree classifier
    inputs: NotRequired[list[str]]
    classes: NotRequired[list[str]]


class Manifest(Interface):
    format: str
    format_version: int
    kind: str  # "detector" or "model"
    target: str
    emulator: str | None
    levels: list[str]  # of processors that its models were compiled for, best first
    binary: str
    prefix: str
    models: dict[str, ModelEntry]
    channels: dict[str, str | None]
    cost: dict[str, Any]
    budget: dict[str, int | None]
    cascade: NotRequired[list[str]]
    unused_stages: NotRequired[list[str]]
    validation: NotRequired[dict[str, Any]]
    quantization: NotRequired[dict[str, Any]]
    table: NotRequired[TableLayout]  # of a model trained on tables
    label_mean: NotRequired[float | None]  # over its training data, if it predicts a value
    sources: dict[str, Any]
    versions: dict[str, str]
    files: dict[str, str]
    digest: str


def rules_file(stage: str) -> str:
    """Where in an artifact a stage of rules keeps what it has learned."""
    return f"profiles/{stage}.json"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_manifest(folder: Path, description: dict[str, Any]) -> None:
    """Describe `folder`, recording a hash of every file in it and of the description itself."""
    files = {p.relative_to(folder).as_posix(): sha256(p.read_bytes()) for p in sorted(folder.rglob("*")) if p.is_file()}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **description, "files": files}
    manifest["digest"] = _digest(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def peek_manifest(folder: Path) -> Manifest:
    """The manifest of an artifact of any version, unchecked."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        reason = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise ArtifactError(f"{folder} is not an artifact: {reason}; `canc build` writes one") from None
    except (ValueError, RecursionError):
        raise ArtifactError(f"{folder} is damaged: {MANIFEST} is not JSON; {_REBUILD}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ArtifactError(f"{folder} is not an artifact: canc did not write its {MANIFEST}")
    return manifest  # type: ignore[return-value]


def read_manifest(folder: Path) -> Manifest:
    """The manifest, once it and every file that it lists have been found intact."""
    manifest = peek_manifest(folder)
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ArtifactError(
            f"{folder} has format version {version}, newer than this canc reads ({FORMAT_VERSION}); upgrade canc"
        )
    if manifest.get("digest") != _digest(dict(manifest)):
        raise ArtifactError(f"{folder} is damaged: {MANIFEST} was changed after the build; {_REBUILD}")
    for name, expected in manifest["files"].items():
        if not (folder / name).is_file():
            raise ArtifactError(f"{folder} is damaged: {name} is missing; {_REBUILD}")
        if sha256((folder / name).read_bytes()) != expected:
            raise ArtifactError(f"{folder} is damaged: {name} was changed after the build; {_REBUILD}")
    return manifest


def _digest(manifest: dict[str, Any]) -> str:
    return sha256(json.dumps({k: v for k, v in manifest.items() if k != "digest"}, sort_keys=True).encode())
