"""Compiling and linking C with the clang and lld inside the ziglang package."""

from __future__ import annotations

import functools
import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import ziglang

import canc_runtime
from canc_targets.cache import kept
from canc_targets.target import Target

_ZIG = Path(ziglang.__file__).parent / "zig"
_ROUTINE = r"__aeabi_(?!mem|unwind)\w+|__[a-z]+[sd]i[234]"  # the startup code has memcpy and memset

STARTUP = Path(__file__).parent / "startup"
TABLE_ALIGNMENT = 64
VERIFIER = "verify/canc_verify.o"  # in an artifact
_VERIFIER_SOURCE = STARTUP / "verify.zig"

C_FLAGS = (
    "-std=c99",
    "-O2",
    "-g0",
    "-ffreestanding",
    "-ffp-contract=off",  # the source says where it fuses, so that every target rounds alike
    "-fno-math-errno",
    "-fomit-frame-pointer",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-stack-protector",
    "-fno-unwind-tables",
    "-fno-asynchronous-unwind-tables",
    "-fstack-size-section",
)


class ToolchainError(RuntimeError):
    """The C compiler refused code that canc wrote, which is a bug in canc."""


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    cpu: str
    flags: Sequence[str] = ()  # these override the standard ones


def compile_objects(sources: Sequence[Path], target: Target, folder: Path, flags: Sequence[str] = ()) -> list[Path]:
    """Compile each source to an object in `folder`."""
    return run_jobs([Job(source, folder / f"{source.stem}.o", target.cpu, flags) for source in sources], target)


def run_jobs(jobs: Sequence[Job], target: Target) -> list[Path]:
    def compile_one(job: Job) -> Path:
        options = (f"-mcpu={job.cpu}", *C_FLAGS, *(() if target.emulator else ("-fPIC",)), *job.flags)
        output, digest = job.output.resolve(), _digest(job.source)
        output.parent.mkdir(exist_ok=True)

        def compiled() -> bytes:
            _zig(
                ["cc", "-target", target.triple, *options, "-c", job.source.name, "-o", str(output)], job.source.parent
            )
            return output.read_bytes()

        output.write_bytes(kept((_version(), target.triple, options, digest), compiled)[0] if digest else compiled())
        return output

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_one, jobs))


def tables_job(tables: Mapping[str, bytes], target: Target, output: Path) -> Job:
    """The job that makes an object of constant tables from their bytes, which is far quicker than parsing them."""
    output.parent.mkdir(exist_ok=True)
    lines = []
    for name, content in tables.items():
        digest = hashlib.sha256(content).hexdigest()  # as the file's name, so that no cache can miss a change
        output.with_name(digest).write_bytes(content)
        lines += [f'.section .rodata.{name},"a",%progbits', f".balign {TABLE_ALIGNMENT}", f".globl {name}"]
        lines += [f".hidden {name}", f'{name}: .incbin "{digest}"']
    source = output.with_suffix(".s")
    source.write_text("\n".join([*lines, '.section .note.GNU-stack,"",%progbits', ""]), encoding="utf-8")
    return Job(source, output, target.cpu, ["-Wno-unused-command-line-argument"])


def link(objects: Sequence[Path], target: Target, stem: Path) -> Path:
    """Link a shared library `stem.so` or, for an emulated target, a firmware image `stem.elf`."""
    if target.emulator:
        output = stem.with_name(f"{stem.name}.elf")
        objects = [*objects, *compile_objects([STARTUP / "cortex-m.c"], target, objects[0].parent)]
        objects += routines_for(objects, target, objects[0].with_name("linked-routines.o"))
        command = ["cc", "-target", target.triple, f"-mcpu={target.cpu}", "-O2", "-nostdlib"]
        command += ["-T", str(STARTUP / "cortex-m.ld"), "-Wl,--no-gc-sections", "-Wl,-z,max-page-size=4"]
    else:
        output = stem.with_name(f"{stem.name}.so")
        command = ["ld.lld", "-shared", "-s", "-Bsymbolic", "-z", "now", "--gc-sections"]
        command += ["--icf=all", "--ignore-data-address-equality"]  # the levels share every table that is equal
    _zig([*command, *(str(path.resolve()) for path in objects), "-o", output.name], output.parent)
    return output


def routines_for(objects: Sequence[Path], target: Target, output: Path) -> list[Path]:
    """An object with the routines that these call for what their core has no instruction for, if they call any."""
    if not target.is_cortex_m:
        return []
    needed = {name.decode() for path in objects for name in re.findall(f"({_ROUTINE})\0".encode(), path.read_bytes())}
    if not needed:
        return []
    library = output.with_suffix(".all.o")
    library.write_bytes(_kept_on_disk(_all_routines, target.triple, target.cpu))
    inputs = [library]
    if "__aeabi_fdiv" in needed:
        headers = Path(canc_runtime.__file__).parent / "c"
        inputs += compile_objects([STARTUP / "divide.c"], target, output.parent, [f"-I{headers}"])
    roots = (f"--undefined={name}" for name in sorted(needed))
    _zig(
        ["ld.lld", "-r", "--gc-sections", "--unique", *roots, *(path.name for path in inputs), "-o", output.name],
        output.parent,
    )
    return [output]


@functools.cache
def predefined_macros(triple: str, cpu: str) -> dict[str, str]:
    """Empty if the compiler does not know the processor."""
    command = [str(_ZIG), "cc", "-target", triple, f"-mcpu={cpu}", "-E", "-dM", "-xc", "-"]
    listing = subprocess.run(command, input="", capture_output=True, text=True, check=False).stdout
    return dict(re.findall(r"#define (\w+) (.*)", listing))


def write_verifier(target: Target, artifact: Path) -> Path:
    """Put the default `canc_verify` in an artifact's folder, with its source and licence. Gives the object."""
    output = artifact / VERIFIER
    output.parent.mkdir(exist_ok=True)
    # It has no floats, so one object serves every floating-point calling convention.
    output.write_bytes(_kept_on_disk(_verifier, target.triple.replace("eabihf", "eabi"), target.cpu))
    shutil.copyfile(_VERIFIER_SOURCE, output.with_suffix(".zig"))
    shutil.copyfile(_ZIG.with_name("LICENSE"), output.with_name("LICENSE-zig"))
    return output


@functools.cache
def _kept_on_disk(build: Callable[[Path, Sequence[str]], Path], triple: str, cpu: str) -> bytes:
    """An object from zig's own library. Each takes seconds, once."""

    def built() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return build(Path(folder), ("-target", triple, f"-mcpu={cpu}")).read_bytes()

    recipes = Path(__file__).read_bytes(), _VERIFIER_SOURCE.read_bytes()
    return kept((build.__name__, triple, cpu, _version(), recipes), built)[0]


def _all_routines(folder: Path, machine: Sequence[str]) -> Path:
    code = _zig_as_llvm(_ZIG.parent / "lib" / "compiler_rt.zig", folder, [*machine, "-OReleaseFast", "-fno-builtin"])
    # Without the other exports, such as libm's, the compiler drops most of the library. fdiv is in divide.c.
    code = re.sub(
        rf"(?m)^(@(?!(?!__aeabi_fdiv)(?:{_ROUTINE}) )\S+) = weak_odr hidden alias", r"\1 = internal alias", code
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
    _zig(["build-obj", str(source), *options, *common, "-femit-llvm-ir=all.ll"], folder)
    return (folder / "all.ll").read_text(encoding="utf-8").replace("define private", "define internal")


def _compile_llvm(code: str, folder: Path, options: Sequence[str]) -> Path:
    (folder / "all.ll").write_text(code, encoding="utf-8")
    _zig(["cc", *options, *C_FLAGS, "-w", "-c", "all.ll", "-o", "all.o"], folder)
    return folder / "all.o"


@functools.cache
def _version() -> str:
    return version("ziglang")


def _digest(source: Path) -> bytes | None:
    """Of a file and its own headers. None if one of those is not beside it, and so could change unseen."""
    digest, files = hashlib.sha256(source.name.encode()), [source.resolve()]
    for path in files:
        if not path.is_file():
            return None
        text = path.read_bytes()
        digest.update(hashlib.sha256(text).digest())
        included = ((path.parent / name.decode()).resolve() for name in re.findall(rb'#include "(.+?)"', text))
        files += [header for header in included if header not in files]
    return digest.digest()


def _zig(arguments: Sequence[str], folder: Path) -> None:
    command = [str(_ZIG), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise ToolchainError(f"{' '.join(command)}\n{result.stderr}")
