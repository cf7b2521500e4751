"""A dense layer for a batch. The rows become its positions, and so share each load of weights."""

from __future__ import annotations

import math

from canc.lower.code.function import block, loop
from canc.lower.code.program import BatchForm, Slot, Tensor
from canc.lower.code.values import c_type
from canc.lower.integer.function import Kernel, element_type
from canc.lower.integer.steps import Layer
from canc.lower.integer.vector_tiles import BLOCK, DepthTiles, Rows, VectorTiles, by_level, can_take_bytes

_MOST_ROWS, _LEAST_ROWS = 32, 8


def offer_batch(layer: Layer, kernel: Kernel) -> None:
    """Follows the call of `kernel`, which takes any rows too few for a tile."""
    program, depth = kernel.program, len(layer.weights)
    is_dense = math.prod(layer.windows.shape) == layer.windows.channels == depth and not layer.pool
    if kernel.is_scalar or not kernel.is_for_speed or not is_dense:
        return
    given = dict(kernel.tensors)
    words = {name: t.storage.floats for name, t in given.items() if isinstance(t.storage, Slot) and name != "bytes"}
    input_step, output_step = 2 * words["source"], words["result"] * (1 if layer.finish.gives_floats else 2)
    byte_step = depth + -depth % (2 * BLOCK)
    forms = [VectorTiles(layer, program.goals, batch=Rows(_MOST_ROWS, input_step, output_step))]
    if can_take_bytes(layer):
        forms.append(VectorTiles(layer, program.goals, True, Rows(_MOST_ROWS, byte_step, output_step)))
    if min(tiles.cycles for tiles in forms) > DepthTiles(layer).cycles * _MOST_ROWS:
        return

    own = ", ".join(f"{name} + row * {words[name]}" if name in words else name for name in given)
    few = [*loop("row", "rows", f"{program.calls[-1].function}({own});"), "return;"]
    temporaries = {"bytes": given.pop("bytes")} if "bytes" in given else {}
    given |= {f"batch{number}": Tensor.constant(tiles.constants()) for number, tiles in enumerate(forms)}
    summing = ["const canc_level *in = from;", "const int32_t *constants = batch0;", *forms[0].row()]
    if forms[1:]:
        temporaries["rows_of_bytes"] = Tensor.variable((_MOST_ROWS * byte_step // 4,), "int32")
        narrowing = loop("row", "rows", f"canc_narrow(in + row * {byte_step}, from + row * {input_step}, {depth});")
        narrow = ["uint8_t *in = (uint8_t *)rows_of_bytes;", "const int32_t *constants = batch1;", *narrowing]
        summing = by_level([*narrow, *forms[1].row()], summing, ["batch0", "batch1", "rows_of_bytes"])
    made, place = element_type(given["result"]), f"out + row * {output_step}"
    body = [
        "const canc_level *from = (const canc_level *)source;",
        f"{made} *out = ({made} *)result;",
        *block(f"if (rows < {max(tiles.positions for tiles in forms)})", few),
        *summing,
        *(loop("row", "rows", *kernel.look_up(layer.table, place, place, layer.outputs)) if layer.table else []),
    ]
    parameters = ", ".join(
        f"{'' if name in ('result', *temporaries) else 'const '}{c_type(tensor.dtype)} *restrict {name}"
        for name, tensor in (given | temporaries).items()
    )
    name = program.next_name("integer_batch")
    program.functions[name] = "\n".join(block(f"static void {name}(int32_t rows, {parameters})", body))
    program.offer_batch(BatchForm(name, list(given.values()), list(temporaries.values()), _MOST_ROWS, _LEAST_ROWS))
