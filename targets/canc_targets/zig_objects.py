"""Objects made from zig's own library: the compiler's arithmetic routines, and the verifier of packs."""

from __future__ import annotations

import functools
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from canc_targets.cache import kept
from canc_targets.target import Target
from canc_targets.zig import C_FLAGS, ZIG, run_zig, zig_version

ROUTINE_NAME = r"__aeabi_(?!mem|unwind)\w+|__[a-z]+[sd]i[234]"  # the startup code has memcpy and memset
VERIFIER = "verify/canc_verify.o"  # in an artifact
_VERIFIER_SOURCE = Path(__file__).parent / "startup" / "verify.zig"


def all_routines(target: Target) -> bytes:
    return _kept_on_disk(_all_routines, target.triple, target.cpu)


def write_verifier(target: Target, artifact: Path) -> Path:
    """Put the default `canc_verify` in an artifact's folder, with its source and licence. Gives the object."""
    output = artifact / VERIFIER
    output.parent.mkdir(exist_ok=True)
    # It has no floats, so one object serves every floating-point calling convention.
    output.write_bytes(_kept_on_disk(_verifier, target.triple.replace("eabihf", "eabi"), target.cpu))
    shutil.copyfile(_VERIFIER_SOURCE, output.with_suffix(".zig"))
    shutil.copyfile(ZIG.with_name("LICENSE"), output.with_name("LICENSE-zig"))
    return output


@functools.cache
def _kept_on_disk(build: Callable[[Path, Sequence[str]], Path], triple: str, cpu: str) -> bytes:
    """An object from zig's own library. Each takes seconds, once."""

    def built() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return build(Path(folder), ("-target", triple, f"-mcpu={cpu}")).read_bytes()

    recipes = C_FLAGS, Path(__file__).read_bytes(), _VERIFIER_SOURCE.read_bytes()
    return kept((build.__name__, triple, cpu, zig_version(), recipes), built)[0]


def _all_routines(folder: Path, machine: Sequence[str]) -> Path:
    code = _zig_as_llvm(ZIG.parent / "lib" / "compiler_rt.zig", folder, [*machine, "-OReleaseFast", "-fno-builtin"])
    # Without the other exports, such as libm's, the compiler drops most of the library. fdiv is in divide.c.
    code = re.sub(
        rf"(?m)^(@(?!(?!__aeabi_fdiv)(?:{ROUTINE_NAME}) )\S+) = weak_odr hidden alias", r"\1 = internal alias", code
    )
    return _compile_llvm(code.replace("= weak_odr hidden alias", "= hidden alias"), folder, machine)


def _verifier(folder: Path, machine: Sequence[str]) -> Path:
    if "linux" in machine[1]:
        machine = [*machine, "-fPIC"]
        return _compile_llvm(_zig_as_llvm(_VERIFIER_SOURCE, folder, [*machine, "-OReleaseSmall"]), folder, machine)
    code = _zig_as_llvm(_VERIFIER_SOURCE, folder, [*machine, "-OReleaseSmall"])
    code += 'module asm ".eabi_attribute Tag_ABI_VFP_args, 3"\n'  # tells the linker that any convention will do
    plain_calls = ["-Xclang", "-meabi", "-Xclang", "gnu"]  # to memcpy and memset, which every firmware has
    output = _compile_llvm(code, folder, [*machine, *plain_calls])
    # Once one object has this note, GNU ld warns of each that lacks it, as newlib's do. clang cannot leave it out.
    output.write_bytes(output.read_bytes().replace(b".note.GNU-stack", b".comment.unused"))
    return output


def _zig_as_llvm(source: Path, folder: Path, options: Sequence[str]) -> str:
    """Zig's code passes through clang, which records its stack frames."""
    common = ["-fstrip", "-fno-unwind-tables", "-fomit-frame-pointer", "-fno-compiler-rt", "-fno-emit-bin"]
    run_zig(["build-obj", str(source), *options, *common, "-femit-llvm-ir=all.ll"], folder)
    return (folder / "all.ll").read_text(encoding="utf-8").replace("define private", "define internal")


def _compile_llvm(code: str, folder: Path, options: Sequence[str]) -> Path:
    (folder / "all.ll").write_text(code, encoding="utf-8")
    run_zig(["cc", *options, *C_FLAGS, "-w", "-c", "all.ll", "-o", "all.o"], folder)
    return folder / "all.o"
