"""Writing one scheduled TVM kernel as a C99 function on plain pointers.

TVM's own C generator needs its runtime's headers and libm, and puts every temporary on the stack.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, s_tir, tirx

from canc.lower.code.program import Tensor
from canc.lower.code.values import c_literal, c_type
from canc.lower.errors import refusal
from canc.lower.tensors.definitions import operator_name

_LARGEST_LOCAL_ARRAY = 96  # elements: the widest tile. Larger temporaries go to the arena.

_INFIX = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.Div: "/",
    tirx.Mod: "%",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.And: "&&",
    tirx.Or: "||",
    tirx.LShift: "<<",
    tirx.RShift: ">>",
    tirx.BitwiseAnd: "&",
    tirx.BitwiseOr: "|",
    tirx.BitwiseXor: "^",
}
_SUM, _PRODUCT, _ATOM = 1, 2, 3  # how tightly an expression binds; anything looser is 0
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "%": _PRODUCT}
_FLOAT_EXTREMES = {tirx.Min: "canc_minf", tirx.Max: "canc_maxf"}
_FLOAT_BOUNDS = {tirx.Min: "canc_at_most", tirx.Max: "canc_at_least"}  # quicker, where one side cannot be NaN
_FLOAT_FUNCTIONS = {
    "exp": "canc_quick_expf",
    "log": "canc_logf",
    "pow": "canc_powf",
    "erf": "canc_quick_erff",
    "tanh": "canc_quick_tanhf",
    "sigmoid": "canc_quick_sigmoidf",
    # Each of these is exactly rounded on every target.
    "sqrt": "canc_sqrtf",
    "fabs": "__builtin_fabsf",
    "floor": "canc_floorf",
    "ceil": "canc_ceilf",
    "trunc": "canc_truncf",
    "isnan": "__builtin_isnan",
}


def write_kernel(function: tirx.PrimFunc, inputs: int, shared: int | None = None) -> tuple[str, list[Tensor]]:
    """The source after the function's name, and the temporaries that the caller passes after the inputs and outputs.

    The input `shared` may lie where the output does.
    """
    function = _to_loops(function)
    writer = _Writer()
    for index, buffer in enumerate(function.params):
        if index < inputs:
            writer.add_parameter(buffer, f"in{index}", "const ", may_overlap=index == shared)
        else:
            writer.add_parameter(buffer, f"out{index - inputs}", may_overlap=shared is not None)
    body = list(writer.statement(function.body, 1))
    body = [*(f"  (void){parameter};" for parameter in writer.parameters if parameter not in writer.used), *body]
    lines = [f"({', '.join(writer.parameters.values())}) {{", *body, "}"]
    return "\n".join(lines), writer.temporaries


def _to_loops(function: tirx.PrimFunc) -> tirx.PrimFunc:
    function = function.with_body(tvm_ffi.structural_map(function.body, (ir.Expr, _sealed)))
    module = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    for lower in (
        tirx.transform.BindTarget(tvm.target.Target("c")),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.StmtSimplify(),
        tirx.transform.RemoveNoOp(),
        tirx.transform.LowerIntrin(),
    ):
        module = lower(module)
    function = module["main"]
    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.For, _unswitched)))


def _unswitched(loop: tirx.For) -> tirx.Stmt:
    """Make a test for padding outside a loop that it does not depend on. At -O2 the C compiler does not."""
    store = loop.body
    if not isinstance(store, tirx.BufferStore) or operator_name(store.value) != "if_then_else":
        return loop
    condition, *choices = store.value.args
    used: list[Any] = []
    tvm_ffi.structural_walk(condition, (ir.Var, used.append))
    if any(variable.same_as(loop.loop_var) or variable.same_as(store.buffer) for variable in used):
        return loop
    stores = (tirx.BufferStore(store.buffer, choice, store.indices) for choice in choices)
    return tirx.IfThenElse(condition, *(tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, s) for s in stores))


def _sealed(node: Any) -> Any:
    """A float operation as a call that TVM cannot see into. It would simplify as if there were no NaN or rounding."""
    if (function := _FLOAT_FUNCTIONS.get(operator_name(node))) is not None:
        return tirx.call_pure_extern(_dtype(node), function, *node.args)
    if operator_name(node) == "rsqrt":
        return _sealed(tirx.Div(tirx.const(1, "float32"), _sealed(tirx.sqrt(node.args[0]))))
    if type(node) in _FLOAT_BOUNDS and isinstance(node.b, tirx.FloatImm) and not math.isnan(node.b.value):
        return tirx.call_pure_extern(_dtype(node), _FLOAT_BOUNDS[type(node)], node.a, node.b)
    spelling = _INFIX.get(type(node)) or _FLOAT_EXTREMES.get(type(node))
    if spelling is not None and _dtype(node.a) == "float32":
        return tirx.call_pure_extern(_dtype(node), spelling, node.a, node.b)
    return node


def _dtype(expression: ir.Expr) -> str:
    return str(expression.ty.dtype)


class _Writer:
    def __init__(self) -> None:
        self.parameters: dict[str, str] = {}  # declarations by name
        self.temporaries: list[Tensor] = []
        self.used: set[str] = set()
        self._names: dict[ir.Var, str] = {}
        self._locals = 0

    def add_parameter(self, buffer: Any, name: str, qualifier: str = "", may_overlap: bool = False) -> None:
        self._names[buffer] = name
        self.parameters[name] = f"{qualifier}{c_type(str(buffer.dtype))} *{'' if may_overlap else 'restrict '}{name}"

    def statement(self, node: Any, depth: int) -> Iterator[str]:
        indent = "  " * depth
        if isinstance(node, tirx.SeqStmt):
            for child in node.seq:
                yield from self.statement(child, depth)
        elif isinstance(node, tirx.For):
            index = self._names[node.loop_var] = f"i{depth - 1}"
            if node.kind == tirx.ForKind.UNROLLED:
                yield f"{indent}#pragma GCC unroll {int(node.extent)}"
            start, end = self._text(node.min), self._text(node.min + node.extent, _SUM)
            yield f"{indent}for (int32_t {index} = {start}; {index} < {end}; ++{index}) {{"
            yield from self.statement(node.body, depth + 1)
            yield f"{indent}}}"
        elif isinstance(node, tirx.IfThenElse):
            yield f"{indent}if ({self._text(node.condition)}) {{"
            yield from self.statement(node.then_case, depth + 1)
            if node.else_case is not None:
                yield f"{indent}}} else {{"
                yield from self.statement(node.else_case, depth + 1)
            yield f"{indent}}}"
        elif isinstance(node, tirx.BufferStore):
            if str(node.buffer.dtype) not in ("float32", "bool"):
                raise refusal([f"it computes with {node.buffer.dtype} (only float32 and bool are supported)"])
            yield f"{indent}{self._element(node.buffer, node.indices)} = {self._text(node.value)};"
        elif isinstance(node, tirx.AllocBuffer):
            yield from (indent + line for line in self._allocate(node.buffer))
        elif isinstance(node, tirx.DeclBuffer):  # a flat view of a parameter
            self._names[node.buffer] = self._names[node.data.args[0]]
        elif isinstance(node, tirx.Bind):
            value = self._text(node.value)
            yield f"{indent}const {c_type(_dtype(node.var))} {self._local(node.var, 'value')} = {value};"
        elif isinstance(node, tirx.Evaluate):
            if not isinstance(node.value, tirx.IntImm):
                yield f"{indent}{self._text(node.value)};"
        else:
            raise refusal([f"TVM lowers it to a {type(node).__name__}, which canc cannot write as C"])

    def _allocate(self, buffer: Any) -> Iterator[str]:
        shape, dtype = tuple(int(size) for size in buffer.shape), str(buffer.dtype)
        if math.prod(shape) <= _LARGEST_LOCAL_ARRAY:
            yield f"{c_type(dtype)} {self._local(buffer, 'local')}[{math.prod(shape)}];"
        else:
            self.add_parameter(buffer, f"temporary{len(self.temporaries)}")
            self.temporaries.append(Tensor.variable(shape, dtype))

    def _local(self, variable: ir.Var, kind: str) -> str:
        self._names[variable] = f"{kind}{self._locals}"
        self._locals += 1
        return self._names[variable]

    def _element(self, buffer: Any, indices: Any) -> str:
        self.used.add(self._names[buffer])
        return f"{self._names[buffer]}[{self._text(indices[0]) if indices else 0}]"

    def _text(self, node: Any, needed: int = 0) -> str:
        text, binding = self._expression(node)
        return text if binding >= needed else f"({text})"

    def _expression(self, node: Any) -> tuple[str, int]:
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            return c_literal(node.value), _ATOM
        if isinstance(node, ir.Var):
            return self._names[node], _ATOM
        if isinstance(node, ir.TensorLoad):
            return self._element(node.source, node.indices), _ATOM
        if type(node) in _INFIX:
            return self._infix(_INFIX[type(node)], node.a, node.b)
        if isinstance(node, tirx.Min | tirx.Max):
            return self._choice((tirx.LT if isinstance(node, tirx.Min) else tirx.GT)(node.a, node.b), node.a, node.b)
        if isinstance(node, tirx.Select):
            return self._choice(node.condition, node.true_value, node.false_value)
        if isinstance(node, tirx.Not):
            return f"!{self._text(node.a, _ATOM)}", _PRODUCT
        if isinstance(node, tirx.Cast):
            return self._cast(node)
        if isinstance(node, tirx.Let):  # values are pure, so the C compiler shares the copies
            self._names[node.var] = self._text(node.value, _ATOM)
            return self._expression(node.body)
        return self._call(node)

    def _call(self, node: Any) -> tuple[str, int]:
        name = operator_name(node)
        if name == "if_then_else":
            return self._choice(*node.args)
        if name == "likely":
            return self._expression(node.args[0])
        if name == "address_of":
            return f"&{self._text(node.args[0])}", _ATOM
        if name not in ("call_extern", "call_pure_extern"):
            raise refusal([f"it needs the function {name or type(node).__name__}, which canc has no code for"])
        callee, arguments = str(node.args[0].value), list(node.args)[1:]
        if callee in _INFIX.values():
            return self._infix(callee, *arguments)
        if not callee.startswith(("canc_", "__builtin_")) and name == "call_pure_extern":
            raise refusal([f"it needs {callee} from libm, which canc has no code for"])
        call = f"{callee}({', '.join(map(self._text, arguments))})"
        return (f"{call} != 0", 0) if callee == _FLOAT_FUNCTIONS["isnan"] else (call, _ATOM)  # true is any int but 0

    def _infix(self, symbol: str, left: Any, right: Any) -> tuple[str, int]:
        if symbol in _BINDING:
            binding = _BINDING[symbol]
            return f"{self._text(left, binding)} {symbol} {self._text(right, binding + 1)}", binding
        return f"{self._text(left, _ATOM)} {symbol} {self._text(right, _ATOM)}", 0

    def _choice(self, condition: Any, chosen: Any, other: Any) -> tuple[str, int]:
        return f"{self._text(condition, _ATOM)} ? {self._text(chosen, _SUM)} : {self._text(other, _SUM)}", 0

    def _cast(self, node: tirx.Cast) -> tuple[str, int]:
        source, result = _dtype(node.value), _dtype(node)
        if c_type(source) == c_type(result):
            return self._expression(node.value)
        if result == "bool":
            return f"{self._text(node.value, _ATOM)} != 0", 0
        if source == "float32":  # C leaves a NaN or a large float undefined, and the targets disagree
            raise refusal([f"unsupported operator Cast from float32 to {result}"])
        return f"({c_type(result)}){self._text(node.value, _ATOM)}", _PRODUCT
