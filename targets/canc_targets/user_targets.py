"""Reading and checking a target file that a user wrote. It extends another target, and says what differs."""

from __future__ import annotations

import dataclasses
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from canc_runtime.errors import CancError
from canc_runtime.files import read_within
from canc_runtime.text import decode
from canc_targets.target import Target, name_of

FORMAT = 1
_MOST_BYTES = 1 << 20
_DOUBLES = 8  # the bit of __ARM_FP
_NAME = r"[A-Za-z_]\w*(-\w+)*"  # which a spec can spell, and which is harmless in a path or in C

_Size = Annotated[int, Field(gt=0, le=1 << 40)]
_Text = Annotated[str, Field(max_length=250, pattern=r"^\P{Cc}*$")]


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    format: int
    extends: _Text
    description: _Text | None = None
    flash_bytes: _Size | None = None
    ram_bytes: _Size | None = None
    cpu: Annotated[str, Field(max_length=200, pattern=r"^[a-z][a-z0-9_+-]*$")] | None = None
    kernels: Literal["vldm", "plain"] | None = None
    emulator: Literal["CORTEX_M0", "CORTEX_M3", "CORTEX_M4", "CORTEX_M33", "CORTEX_M7"] | None = None


_OF_THE_CORE = {"cpu", "kernels", "emulator"}
_CAUSES = {
    "missing": f'is missing; a file begins like this: format = {FORMAT}, and on the next line extends = "cortex-m4"',
    "extra_forbidden": f"is not a setting; there are {', '.join(_File.model_fields)}",
    "string_pattern_mismatch": "holds a character that is not allowed",
}


def read_settings(path: Path) -> dict[str, Any]:
    text = decode(read_within(path, _MOST_BYTES, "so it is not a target file"))
    if not re.fullmatch(_NAME, path.stem, re.ASCII):
        raise CancError(f"{path} gives the target its name, so call it like my-board.toml: letters, digits, _ and -")
    try:
        given = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise CancError(f"{path} is not TOML: {error}") from None
    if isinstance(given.get("format"), int) and given["format"] != FORMAT:
        raise CancError(f"{path} has format {given['format']!r}, and this canc reads format {FORMAT}")
    try:
        return _File.model_validate(given).model_dump(exclude_unset=True, exclude={"format"})
    except ValidationError as error:
        causes = ((e["loc"][0], _CAUSES.get(e["type"], e["msg"].removeprefix("Input "))) for e in error.errors())
        raise CancError("\n".join(f"{path}: `{key}` {cause}" for key, cause in causes)) from None


def amended(base: Target, settings: dict[str, Any], path: Path) -> Target:
    target = dataclasses.replace(base, name=name_of(path), **settings)
    if changed := sorted(_OF_THE_CORE.intersection(settings)):
        if not base.is_cortex_m:
            raise CancError(f"{path}: only a target that extends a Cortex-M may set `{changed[0]}`")
        return _with_checked_core(target, base, path)
    return target


def _has_doubles(macros: dict[str, str]) -> bool:
    return bool(int(macros.get("__ARM_FP", "0"), 0) & _DOUBLES)


def _emulators(macros: dict[str, str]) -> list[str]:
    """Those of unicorn's models that have every instruction, the least first."""
    if macros["__ARM_ARCH"] == "8":
        return ["CORTEX_M33"]
    if _has_doubles(macros):
        return ["CORTEX_M7"]
    needs = ("__thumb2__", "__ARM_FEATURE_DSP", "__ARM_FPV5__")
    least = max((at for at, macro in enumerate(needs, 1) if macro in macros), default=0)
    return ["CORTEX_M0", "CORTEX_M3", "CORTEX_M4", "CORTEX_M7", "CORTEX_M33"][least:]


def _with_checked_core(target: Target, base: Target, path: Path) -> Target:
    """The compiler says what the processor can do, so that a file cannot claim more."""
    from canc_targets.zig import predefined_macros

    macros = predefined_macros(target.triple, target.cpu)
    if macros.get("__ARM_ARCH_PROFILE") != "'M'":
        raise CancError(f"{path}: `cpu` is {target.cpu}, which is no Cortex-M that zig knows; write it like cortex_m3")
    if "__ARM_ARCH_8_1M_MAIN__" in macros or (macros["__ARM_ARCH"] == "8" and _has_doubles(macros)):
        raise CancError(f"{path}: unicorn has no model of {target.cpu}; the code for cortex-m33 runs on it")
    has_fpu = "__ARM_FP" in macros
    if has_fpu != target.triple.endswith("hf"):
        raise CancError(f"{path}: {target.cpu} has {'an' if has_fpu else 'no'} FPU, so extend a target that is alike")
    if target.kernels == "vldm" and not (has_fpu and "__ARM_FEATURE_DSP" in macros):
        raise CancError(f'{path}: {target.cpu} lacks an FPU or the DSP extension, so it needs kernels = "plain"')
    if target.emulator not in (able := _emulators(macros)):
        raise CancError(f'{path}: {target.emulator} cannot run all of {target.cpu}; set emulator = "{able[0]}"')
    is_alike = target.cpu.partition("+")[0] == base.cpu.partition("+")[0]
    return dataclasses.replace(
        target, fpv5="__ARM_FPV5__" in macros, estimates_cycles=base.estimates_cycles and is_alike
    )
