"""A layer's activation on sums that are `canc_rows`."""

from __future__ import annotations

from collections.abc import Sequence

from canc.lower.code.function import loop
from canc.lower.code.values import c_literal
from canc_targets.products.product import Activation


def activated(sums: Sequence[str], activation: Activation | None, is_first: str = "") -> list[str]:
    """`is_first` is C for whether the first sum is output 0, or empty if it never is."""
    if activation is None:
        return []
    if activation.kind == "leaky":
        return [f"{s} = canc_rows_larger(canc_rows_scale({s}, {c_literal(activation.slope)}), {s});" for s in sums]
    if activation.kind != "clip":
        held = "((canc_vector *)held)[v]"
        return [
            f"canc_rows held[] = {{{', '.join(sums)}}};",
            *loop("v", f"{len(sums)} * CANC_PARTS", f"{held} = canc_vector_{activation.kind}({held});", rolled=True),
            *(f"{s} = held[{number}];" for number, s in enumerate(sums)),
        ]
    lines = []
    for number, s in enumerate(sums):
        if activation.low is not None:
            low = c_literal(activation.low)
            keeping, dropping = f"canc_rows_at_least({s}, {low})", f"canc_rows_larger({s}, canc_rows_of({low}))"
            if is_first and number == 0:
                dropping = f"{is_first} ? {keeping} : {dropping}"
            lines.append(f"{s} = {dropping if activation.drops_nan else keeping};")
        if activation.high is not None:
            lines.append(f"{s} = canc_rows_smaller(canc_rows_of({c_literal(activation.high)}), {s});")
    return lines
