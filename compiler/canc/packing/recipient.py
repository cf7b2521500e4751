"""The artifact that a pack is for."""

from __future__ import annotations

import json
from pathlib import Path

from canc.profile.model import Profile
from canc.signatures.model import Signatures
from canc_runtime.errors import ArtifactError, CancError
from canc_runtime.files import StrPath
from canc_runtime.manifest import read_manifest, rules_file
from canc_runtime.packs import Pack, PackError, fingerprint, read_pack


class Recipient:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        if not self.manifest.get("updates"):
            raise ArtifactError(f"{folder} takes no packs; add an `updates` block to its spec, and build it again")
        self.updates = self.manifest["updates"]
        self.roots = [bytes.fromhex(key) for key in self.updates["keys"]]

    def signatures(self) -> Signatures:
        return Signatures.model_validate_json(self._learned(self.updates["stage"]))

    def profile(self, stage: str) -> Profile:
        return Profile.model_validate_json(self._learned(stage))

    def stages_resting_on(self, profile: str) -> list[str]:
        """Those that may have learned its periods, and that no pack retrains: models, and rules that name it."""
        return [
            stage
            for stage in self.manifest["stages"]
            if stage in self.manifest["models"] or json.loads(self._learned(stage)).get("profile") == profile
        ]

    def stage_number(self, stage: str) -> int:
        return self.manifest["stages"].index(stage)

    def root_number(self, key: bytes, hint: str) -> int:
        if key not in self.roots:
            trusted = ", ".join(map(fingerprint, self.roots))
            raise CancError(f"{self.folder} does not trust the key {fingerprint(key)}, only {trusted}; {hint}")
        return self.roots.index(key)

    def read(self, data: bytes) -> Pack:
        """A pack of this variant, of any layout."""
        pack = read_pack(data, self.roots)
        if pack.variant != self.updates["variant"]:
            raise PackError(f"the pack is for `{pack.variant}`, and {self.folder} for `{self.updates['variant']}`")
        return pack

    def try_loading(self, data: bytes) -> Pack:
        """Give the pack to the artifact's own compiled code, from a fresh state."""
        from canc_runtime.artifact import load

        pack = self.read(data)
        load(self.folder).replay().load(data)
        return pack

    def _learned(self, stage: str) -> bytes:
        return (self.folder / rules_file(stage)).read_bytes()
