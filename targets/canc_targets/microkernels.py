"""The inner loop of a recurrent layer's gates and of a product of two computed matrices, for each kind of target.

A tile is `void f(float *sums, const float *x, const float *w)`, where w holds depth + 1 rows of `columns` floats.
Each sum starts at its bias in row 0 and adds x[k] * w[k + 1] by one fused multiply-add, for k rising. That order is
the contract: the tile's width changes the speed, and never a bit of the result.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from canc_targets.axes import ceil_div
from canc_targets.products.assembly import FLOAT_REGISTERS, register_list
from canc_targets.target import Target

_MOST_VLDM_COLUMNS = 20
_VLDM_INPUT_BURSTS = (2, 4, 8)
_VLDM_LOOP_PRODUCTS = 128  # makes the loop's two instructions negligible, for half a kilobyte of code
_VLDM_TILE_OVERHEAD = 8
_MOST_VECTOR_SUMS = 6


def tile_columns(target: Target, depth: int, outputs: int) -> int:
    """The best tile width for a layer. The caller pads the last tile with zero weights."""
    if target.kernels == "vector":
        vectors = ceil_div(outputs, target.vector_lanes)
        return ceil_div(vectors, ceil_div(vectors, _MOST_VECTOR_SUMS)) * target.vector_lanes
    if target.kernels == "plain":  # each product is a call, beside which a wider tile saves nothing
        return 1

    def cost(columns: int) -> int:
        # Every tile reads the inputs again. A burst hides that from the instruction count, but it still takes cycles.
        return ceil_div(outputs, columns) * (_vldm_plan(depth, columns)[0] + depth + _VLDM_TILE_OVERHEAD)

    return min(range(1, min(outputs, _MOST_VLDM_COLUMNS) + 1), key=cost)


def tile_source(target: Target, name: str, depth: int, columns: int) -> str:
    body = {"vector": _vector_body, "vldm": _vldm_body, "plain": _plain_body}[target.kernels](depth, columns)
    return "\n".join(
        [
            f"/* {columns} sums of a bias and {depth} products. */",
            "__attribute__((always_inline))",
            f"static inline void {name}(float *restrict sums, const float *x, const float *w) {{",
            *(f"  {line}" for line in body),
            "}",
        ]
    )


def _plain_body(depth: int, columns: int) -> Iterator[str]:
    yield f"for (int32_t i = 0; i < {columns}; ++i) {{"
    yield "  float sum = w[i];"
    yield "#pragma GCC unroll 1"
    yield f"  for (int32_t k = 0; k < {depth}; ++k) sum = canc_fmaf(x[k], w[(k + 1) * {columns} + i], sum);"
    yield "  sums[i] = sum;"
    yield "}"


def _vector_body(depth: int, columns: int) -> Iterator[str]:
    each = ['_Pragma("GCC unroll 12")', f"for (int32_t i = 0; i < {columns} / CANC_LANES; ++i)"]
    yield f"canc_vector held[{columns} / CANC_LANES];"
    yield " ".join([*each, "held[i] = ((const canc_vector *)w)[i];"])
    yield f"for (int32_t k = 0; k < {depth}; ++k) {{"
    yield "  const canc_vector factor = canc_broadcast(x[k]);"
    yield f"  w += {columns};"
    yield "  " + " ".join([*each, "held[i] = canc_vector_fma(factor, ((const canc_vector *)w)[i], held[i]);"])
    yield "}"
    yield " ".join([*each, "((canc_vector *)sums)[i] = held[i];"])


def _vldm_body(depth: int, columns: int) -> Iterator[str]:
    """The sums leave the assembly in registers, so that an unrolled activation never reads them back from memory."""
    _, input_burst, steps_a_round = _vldm_plan(depth, columns)
    rounds, left_over = _vldm_rounds(depth, steps_a_round)
    assembly = [_vldm("w", 0, columns)]
    if rounds:
        assembly += ["1:", *_vldm_steps(steps_a_round, columns, input_burst), "subs %[rounds], #1", "bne 1b"]
    assembly += _vldm_steps(left_over, columns, input_burst)

    yield from (f'register float sum{i} __asm__("s{i}");' for i in range(columns))
    counter = ""
    if rounds:
        yield f"uint32_t rounds = {rounds};"
        counter = ', [rounds] "+r"(rounds)'
    yield "__asm__("
    yield from (f'    "{"; ".join(assembly[at : at + 4])}\\n"' for at in range(0, len(assembly), 4))
    yield "    : " + ", ".join(f'"=&t"(sum{i})' for i in range(columns)) + ","
    yield f'      [x] "+r"(x), [w] "+r"(w){counter}'
    yield "    :"
    yield '    : "cc", "memory", ' + ", ".join(f'"s{i}"' for i in range(columns, FLOAT_REGISTERS)) + ");"
    yield from (f"sums[{i}] = sum{i};" for i in range(columns))


@functools.cache
def _vldm_plan(depth: int, columns: int) -> tuple[int, int, int]:
    """The fewest instructions that a tile can run in, with the input burst and the loop length that achieve it."""
    plans = []
    for input_burst in _VLDM_INPUT_BURSTS:
        steps_a_round = input_burst * ceil_div(_VLDM_LOOP_PRODUCTS, input_burst * columns)
        rounds, left_over = _vldm_rounds(depth, steps_a_round)
        instructions = rounds * (len(_vldm_steps(steps_a_round, columns, input_burst)) + 2)
        plans.append((instructions + len(_vldm_steps(left_over, columns, input_burst)), input_burst, steps_a_round))
    return min(plans)


def _vldm_rounds(depth: int, steps_a_round: int) -> tuple[int, int]:
    return divmod(depth, steps_a_round) if depth >= 2 * steps_a_round else (0, depth)


def _vldm_steps(steps: int, columns: int, input_burst: int) -> list[str]:
    """Registers hold the sums, then inputs, then weights. Weights are contiguous, so a burst may span rows."""
    first_weight = columns + input_burst
    weight_burst = FLOAT_REGISTERS - first_weight
    products = steps * columns
    assembly = []
    for product in range(products):
        step, column = divmod(product, columns)
        if column == 0 and step % input_burst == 0:
            assembly.append(_vldm("x", columns, min(input_burst, steps - step)))
        if product % weight_burst == 0:
            assembly.append(_vldm("w", first_weight, min(weight_burst, products - product)))
        assembly.append(f"vfma.f32 s{column},s{columns + step % input_burst},s{first_weight + product % weight_burst}")
    return assembly


def _vldm(pointer: str, first: int, count: int) -> str:
    return f"vldmia %[{pointer}]!,{register_list(first, count)}"
