"""An artifact from a function's argument, for work that also reads the files in its folder."""

from __future__ import annotations

from contextlib import suppress

from canc_runtime.artifact import Artifact, load
from canc_runtime.errors import ArtifactError
from canc_runtime.files import StrPath
from canc_runtime.manifest import peek_manifest


def artifact_of(given: StrPath | Artifact) -> Artifact:
    """A loaded one keeps its code, so once its folder is built again the two would be of different detectors."""
    if not isinstance(given, Artifact):
        return load(given)
    with suppress(ArtifactError):
        if peek_manifest(given.folder) == given.manifest:
            return given
    raise ArtifactError(
        f"{given.folder} no longer holds this artifact; load it again, or give each build its own `output`"
    )
