"""What lowering hands to the rest of the compiler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoweredModel:
    """One C file that defines `void <name>(const float *input, float *output, float *scratch)`.

    Its other symbols are static and constant. It may include headers from canc_runtime/c, which `headers` names.
    The three arrays are aligned as floats only and do not overlap.
    """

    name: str
    source: str
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    scratch_floats: int
    headers: tuple[str, ...] = ()
