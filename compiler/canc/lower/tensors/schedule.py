"""Scheduling one fused kernel. No schedule changes the order of a sum, so every target computes the same bits."""

from __future__ import annotations

import math
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx

from canc.lower.code.program import Program
from canc.lower.code.tiles import add_microkernel
from canc.lower.tensors.definitions import SUMS_BLOCK, operator_name
from canc_targets.target import Target

_TILE_MARK = "canc_tile"
_COSTLY_FUNCTIONS = ("exp", "tanh", "sigmoid", "log", "pow", "erf")
_LONGEST_UNROLLED_SUM = 9  # the C compiler unrolls these, and then vectorises the loop round them
_MOST_COPIED_LOADS = 256  # inlining a value that is used twice doubles its text

Block = Any  # a schedule's handle to a block
Reuse = dict[ir.Var, int]  # buffers, and how many of their leading axes only ever hold one live index


def schedule_kernel(function: tirx.PrimFunc, program: Program) -> tirx.PrimFunc:
    """The microkernels that the scheduled function calls are added to the program."""
    if not isinstance(function.body, s_tir.SBlockRealize):
        return function
    schedule = s_tir.Schedule(function)
    for block in reversed(_blocks(schedule)):
        _inline_if_free(schedule, block)
    reused: Reuse = {}
    for block in reversed(_blocks(schedule)):
        if _is(schedule, block, SUMS_BLOCK):
            reused |= _tile(schedule, block, program.target)
        elif _is_reduction(schedule, block):
            reused |= _reduce(schedule, block, program.target)

    def call_microkernel(loop: tirx.For) -> tirx.Stmt:
        return _microkernel_call(loop, program) if _TILE_MARK in loop.annotations else loop

    function = schedule.mod["main"]
    body = tvm_ffi.structural_map(function.body, (tirx.For, call_microkernel))
    for buffer, axes in reused.items():
        body = _collapsed(body, buffer, axes)
    return function.with_body(body)


def overwritable_input(function: tirx.PrimFunc, inputs: int) -> int | None:
    """An input of a scheduled kernel whose every element is read only to compute the same element of its one result."""
    stores, blocks = _find(function.body, tirx.BufferStore), _find(function.body, s_tir.SBlock)
    if len(stores) != 1 or len(function.params) != inputs + 1 or any(b.init is not None for b in blocks):
        return None
    (store,), loads = stores, _find(function.body, ir.TensorLoad)
    if not store.buffer.same_as(function.params[inputs]) or any(b.name_hint == "microkernel" for b in blocks):
        return None
    for number, buffer in enumerate(list(function.params)[:inputs]):
        is_alike = buffer.dtype == store.buffer.dtype and tvm_ffi.structural_equal(buffer.shape, store.buffer.shape)
        own = (load for load in loads if load.source.same_as(buffer))
        if is_alike and all(tvm_ffi.structural_equal(load.indices, store.indices) for load in own):
            return number
    return None


def _blocks(schedule: s_tir.Schedule) -> list[Block]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _find(root: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


def _is(schedule: s_tir.Schedule, block: Block, kind: str) -> bool:
    return bool(schedule.get(block).name_hint.startswith(kind))


def _is_reduction(schedule: s_tir.Schedule, block: Block) -> bool:
    return schedule.get(block).init is not None


def _iterations(schedule: s_tir.Schedule, block: Block) -> int:
    return math.prod(int(axis.dom.extent) for axis in schedule.get(block).iter_vars)


def _written(schedule: s_tir.Schedule, block: Block) -> Any:
    return schedule.get(block).writes[0].source


def _loads(schedule: s_tir.Schedule, reader: Block, buffer: Any) -> list[Any]:
    return [load for load in _find(schedule.get(reader).body, ir.TensorLoad) if load.source.same_as(buffer)]


def _only_reader(schedule: s_tir.Schedule, block: Block) -> Block | None:
    """The block that reads this one's temporary, if it is alone and makes no more reads than there are elements."""
    consumers = schedule.get_consumers(block)
    if len(consumers) != 1 or len(schedule.get(block).writes) != 1:
        return None
    buffer = _written(schedule, block)
    if any(buffer.same_as(parameter) for parameter in schedule.mod["main"].params):
        return None
    loads = _loads(schedule, consumers[0], buffer)
    if len(loads) > 1 and len(loads) * len(_find(schedule.get(block).body, ir.TensorLoad)) > _MOST_COPIED_LOADS:
        return None
    # The C compiler computes an element once, however often one expression uses it.
    is_one_element = all(tvm_ffi.structural_equal(load, loads[0]) for load in loads)
    reads = (1 if is_one_element else len(loads)) * _iterations(schedule, consumers[0])
    return consumers[0] if reads <= math.prod(int(size) for size in buffer.shape) else None


def _inline_if_free(schedule: s_tir.Schedule, block: Block) -> None:
    reader = _only_reader(schedule, block)
    if reader is None or _is_reduction(schedule, block) or _is(schedule, reader, SUMS_BLOCK):
        return
    if isinstance(schedule.get(block).body, tirx.BufferStore):
        schedule.compute_inline(block)


def _reduce(schedule: s_tir.Schedule, block: Block, target: Target) -> Reuse:
    axes = schedule.get(block).iter_vars
    kept = [axis for axis in axes if axis.iter_type == tirx.IterVar.DataPar]
    summed, reused = len(axes) - len(kept), {}
    loads = (load for load in _find(schedule.get(block).body, ir.TensorLoad) if load.indices)
    inputs = [load for load in loads if not load.source.same_as(_written(schedule, block))]
    is_wide = bool(kept) and int(kept[-1].dom.extent) >= target.vector_lanes > 1
    is_long = math.prod(int(axis.dom.extent) for axis in axes[len(kept) :]) > _LONGEST_UNROLLED_SUM
    if is_wide and is_long and any(load.indices[-1].same_as(kept[-1].var) for load in inputs):
        *_, lanes = schedule.get_loops(block)[: len(kept)]  # neighbouring sums advance together, in vectors
        steps = schedule.get_loops(block)[len(kept) :]
        schedule.reorder(*steps, lanes)
    else:
        reused = _reduce_in_consumer(schedule, block)
        steps = schedule.get_loops(block)[-summed:]
    if summed:
        schedule.decompose_reduction(block, steps[0])
    return reused


def _reduce_in_consumer(schedule: s_tir.Schedule, block: Block) -> Reuse:
    """Finish each sum where it is used, so that it needs a register instead of a tensor."""
    reader = _only_reader(schedule, block)
    if reader is None or _is_reduction(schedule, reader) or not schedule.get_loops(reader):
        return {}
    buffer = _written(schedule, block)
    load, *others = _loads(schedule, reader, buffer)
    if others or not all(isinstance(index, ir.Var | tirx.IntImm) for index in load.indices):
        return {}
    schedule.compute_at(block, schedule.get_loops(reader)[-1], preserve_unit_loops=True)
    return {buffer: len(buffer.shape)}


def _tile(schedule: s_tir.Schedule, sums: Block, target: Target) -> Reuse:
    """For each row and each tile, sum and apply the fused operators."""
    (epilogue,) = schedule.get_consumers(sums)
    columns = int(_written(schedule, sums).shape[-1])
    *rows, outputs = schedule.get_loops(epilogue)
    tile, column = schedule.split(outputs, [None, min(columns, int(schedule.get(outputs).extent))])
    schedule.compute_at(sums, tile, preserve_unit_loops=True)
    schedule.annotate(schedule.get_loops(sums)[len(rows) + 1], _TILE_MARK, 1)

    calls = _find(schedule.get(epilogue).body, ir.Call)
    if target.kernels == "vldm" and not any(operator_name(call) in _COSTLY_FUNCTIONS for call in calls):
        schedule.unroll(column)  # keeps the sums in registers
    return {_written(schedule, sums): len(rows) + 1}


def _collapsed(body: tirx.Stmt, buffer: Any, axes: int) -> tirx.Stmt:
    """Shrink a buffer's leading axes to size 1. TVM's own compaction cannot see how much a microkernel writes."""
    zeros = [tirx.const(0, "int64")] * axes
    small = tirx.decl_buffer([zero + 1 for zero in zeros] + list(buffer.shape)[axes:], buffer.dtype, buffer.name)

    def load(node: Any) -> Any:
        return tirx.BufferLoad(small, zeros + list(node.indices)[axes:]) if node.source.same_as(small) else node

    def store(node: Any) -> Any:
        if not node.buffer.same_as(small):
            return node
        return tirx.BufferStore(small, node.value, zeros + list(node.indices)[axes:])

    body = _substituted(body, {buffer: small})
    return tvm_ffi.structural_map(body, [(ir.TensorLoad, load), (tirx.BufferStore, store)])


def _microkernel_call(nest: tirx.For, program: Program) -> tirx.Stmt:
    """Replace a tile's loops. TVM's tensorize cannot: it splits off the bias, and it refuses a partial last tile."""
    (realized,) = _find(nest, s_tir.SBlockRealize)
    block = realized.block
    sums = block.writes[0].source
    product = block.body.value.b
    weights = product.b.source
    depth, columns = int(weights.shape[1]) - 1, int(weights.shape[2])
    name = add_microkernel(program, depth, columns)

    # The nest's loops over rows and tiles run once.
    starts = {loop.loop_var: loop.min for loop in _find(nest, tirx.For)}
    place = _substituted(realized.iter_values, starts)
    *row, tile = list(place)[: len(sums.shape) - 1]
    first_input = _substituted(product.a, {axis.var: value for axis, value in zip(block.iter_vars, place, strict=True)})
    regions = [_slab(sums, [*row, tile]), _slab(first_input.source, []), _slab(weights, [tile])]
    first_sum, _, first_weight = (slab.source[tuple(axis.min for axis in slab.region)] for slab in regions)
    pointers = [tirx.address_of(element) for element in (first_sum, first_input, first_weight)]
    call = tirx.Evaluate(tirx.call_extern("int32", name, *pointers))
    return s_tir.SBlockRealize([], True, s_tir.SBlock([], regions[1:], regions[:1], "microkernel", call))


def _substituted(root: Any, values: dict[ir.Var, Any]) -> Any:
    return tvm_ffi.structural_map(root, (ir.Var, lambda variable: values.get(variable, variable)))


def _slab(buffer: Any, leading: list[Any]) -> Any:
    """Everything in the buffer under these leading indices."""
    points = [ir.Range.from_min_extent(index, tirx.const(1, "int64")) for index in leading]
    rest = [ir.Range.from_min_extent(tirx.const(0, "int64"), size) for size in buffer.shape[len(leading) :]]
    return tirx.BufferRegion(buffer, [*points, *rest])
