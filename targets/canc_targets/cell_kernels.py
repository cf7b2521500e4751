"""Assembly for the parts of a recurrent step that a C compiler writes poorly for a Cortex-M's FPU, or else loops."""

from __future__ import annotations

from collections.abc import Sequence

from canc_targets.products.assembly import FLOAT_REGISTERS, register_list
from canc_targets.target import Target

MOST_TANHS = 4  # their coefficients take 24 of the 32 registers

_COEFFICIENTS = 6
_COPY_BURST = 16


def tanhs_source(target: Target, name: str, count: int) -> str:
    """canc_table_tanhf of `count` floats, in place. They advance in turns, which hides each other's latency."""
    if target.kernels == "plain":
        return _function(f"{name}(float *z)", _each(count, "z[i] = canc_table_tanhf(z[i]);"))
    lowest = FLOAT_REGISTERS - count * _COEFFICIENTS
    firsts = range(lowest, FLOAT_REGISTERS, _COEFFICIENTS)

    def each(instruction: str, power: int = 0) -> str:
        return "; ".join(
            instruction.format(z=f"%[z{i}]", at=f"%[at{i}]", c=f"s{s + power}", above=f"s{s + power + 1}", top=s + 5)
            for i, s in enumerate(firsts)
        )

    assembly = [
        each("vcvtr.s32.f32 {c},{z}"),
        each("vmov {at},{c}"),
        each("ssat {at},#5,{at}"),
        each("add {at},%[middle],{at},lsl #5"),
        each("vldmia {at},{{{c}-s{top}}}"),
        *(each("vfma.f32 {c},{above},{z}", power) for power in reversed(range(_COEFFICIENTS - 1))),
    ]
    outputs = [f'"=&t"(sum{i}), [at{i}] "=&r"(at[{i}])' for i in range(count)]
    inputs = [*(f'[z{i}] "t"(z[{i}])' for i in range(count)), '[middle] "r"(canc_tanh_pieces + CANC_MIDDLE_PIECE)']
    clobbers = [f'"s{s}"' for s in range(lowest, FLOAT_REGISTERS) if s not in firsts]
    body = [
        *(f'register float sum{i} __asm__("s{s}");' for i, s in enumerate(firsts)),
        f"uint32_t at[{count}];",
        *_statement("", assembly, outputs, inputs, clobbers),
        *(f"z[{i}] = sum{i};" for i in range(count)),
    ]
    return _function(f"{name}(float *z)", body)


def copy_source(target: Target, name: str, count: int) -> str:
    """Copies `count` floats in bursts."""
    head = f"{name}(float *to, const float *from)"
    if target.kernels == "plain":
        return _function(head, _each(count, "to[i] = from[i];"))
    bursts = [register_list(0, size) for size in _burst_sizes(count)]
    assembly = [f"vldmia %[from]!,{burst}; vstmia %[to]!,{burst}" for burst in bursts]
    clobbers = ['"memory"', *(f'"s{s}"' for s in range(min(count, _COPY_BURST)))]
    body = _statement(" volatile", assembly, ['[to] "+r"(to)', '[from] "+r"(from)'], [], clobbers)
    return _function(head, body)


def _each(count: int, statement: str) -> list[str]:
    return ["#pragma GCC unroll 1", f"for (int32_t i = 0; i < {count}; ++i) {statement}"]


def _burst_sizes(count: int) -> list[int]:
    return [min(_COPY_BURST, count - done) for done in range(0, count, _COPY_BURST)]


def _statement(qualifier: str, assembly: Sequence[str], *operands: Sequence[str]) -> list[str]:
    lines = [*(f'    "{line}\\n"' for line in assembly), *(f"    : {', '.join(group)}" for group in operands)]
    return [f"__asm__{qualifier}(", *lines[:-1], f"{lines[-1]});"]


def _function(head: str, body: Sequence[str]) -> str:
    lines = ["__attribute__((always_inline))", f"static inline void {head} {{", *(f"  {line}" for line in body), "}"]
    return "\n".join(lines)
