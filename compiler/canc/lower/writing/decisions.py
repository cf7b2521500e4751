"""The public functions of a model that ends in a decision."""

from __future__ import annotations

from collections.abc import Sequence

from canc.lower.code.function import block
from canc.lower.code.program import Decision


def decision_functions(
    decision: Decision, model: str, parts: Sequence[str], features: str, inputs: int
) -> dict[str, str]:
    """By name. `parts` are the layers before the decision, none of which writes the output."""
    name = f"{model.removesuffix('_predict')}_{decision.kind}"
    before = [f"{part}(input, scratch, scratch);" for part in parts] or ["(void)input, (void)scratch;"]
    if decision.kind == "screen":
        body = [*before, f"return {decision.function}({features}, output);"]
        return {name: _public(f"uint32_t {name}(const float *input, float *output, float *scratch)", body)}
    one = [*before, f"return {decision.function}({features});"]
    many = block(f"for (; rows > 0u; --rows, input += {inputs})", [f"*classes++ = {name}(input, scratch);"])
    if decision.batch_floats and not parts and features == "input":
        many = [f"{decision.function}_batch(rows, input, classes, scratch);"]
    parameters = "uint32_t rows, const float *input, uint32_t *classes, float *scratch"
    return {
        name: _public(f"uint32_t {name}(const float *input, float *scratch)", one),
        f"{name}_batch": _public(f"void {name}_batch({parameters})", many),
    }


def _public(signature: str, body: list[str]) -> str:
    return "\n".join([f"{signature};", *block(f"__attribute__((noinline))\n{signature}", body)])
