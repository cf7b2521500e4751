"""A tiny detector that loads packs, and its keys. Each is made once in a test run, so change none of their files.

built = updatable()  # or updatable("cortex-m7"), which takes the same packs
data = built.pack('signature "horn" { class = spoof, id = 0x222 }', counter=1)
built.artifact.run(Frames.of([0], 0x222, [0]), packs=data).alarms
"""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import canc
from canc_runtime import Artifact, Frames, write_log
from canc_runtime.packs import write_key_pair

VARIANT, CAPACITY = "test-car", 8
USUAL_ID, BUILT_IN_ID = 0x100, 0x111  # of the training frames, and of the signature `built-in`

_SPEC = f"""canspec 1
data {{ train = "train.log" }}
detector known = signatures("known.cansig", capacity = {CAPACITY}, classes = ["spoof"])
updates {{ variant = "{VARIANT}", keys = ["root.pub", "spare.pub"] }}
"""


@dataclass(frozen=True)
class Updatable:
    artifact: Artifact
    key: Path  # the first root's private file; the others are beside it

    def pack(self, signatures="", counter=1, **contents):
        """A signed pack of the built-in signature and these, in the text of a .cansig file."""
        with tempfile.TemporaryDirectory() as name:
            path = Path(name, "new.cansig")
            path.write_text(f"cansig 1\n{signatures}\n")
            contents = {"key": self.key, "counter": counter} | contents
            return canc.pack(self.artifact.folder, [path] if signatures else [], **contents)


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="updatable")


@functools.cache
def key_folder():
    """Has NAME.key and NAME.pub for `root`, `spare` (the second root) and `stranger`, whom the detector distrusts."""
    folder = Path(_folder().name)
    for name in ("root", "spare", "stranger"):
        write_key_pair(folder / f"{name}.key", folder / f"{name}.pub")
    return folder


def updatable(target="x86-64"):
    return _updatable(target)


@functools.cache
def _updatable(target):
    folder = key_folder()
    write_log(Frames.of(range(0, 1_000_000, 10_000), USUAL_ID, [0]), folder / "train.log")
    (folder / "known.cansig").write_text(f'cansig 1\nsignature "built-in" {{ class = spoof, id = {BUILT_IN_ID:#x} }}\n')
    (folder / "tiny.canspec").write_text(_SPEC)
    return Updatable(canc.build(folder / "tiny.canspec", target, folder / target), folder / "root.key")
