"""What lowering hands to the rest of the compiler."""

from dataclasses import dataclass, field

# With this macro a model's file leaves its large tables to the linker.
LINKED_TABLES = "CANC_LINKED_TABLES"


@dataclass(frozen=True)
class Layer:
    """One line of the cost table. Its name comes from the model, and must stay out of the C."""

    name: str
    parameters: int
    fused_into: str | None = None  # the layer whose code does all of this one's work
    functions: tuple[str, ...] = ()  # each is called once in an inference
    symbols: tuple[str, ...] = ()  # what this layer alone uses. A kernel's tables start with its name and `_`.
    scratch_floats: int = 0  # that it writes, and that other layers may use before or after


@dataclass(frozen=True)
class LoweredModel:
    """One C file that defines `void <name>(const float *input, float *output, float *scratch)`.

    `void <name>_batch(uint32_t rows, ...)` does the same for many rows, with a scratch of its own size.
    Its other symbols are static and constant. It may include headers from canc_runtime/c.
    The three arrays are aligned as floats only and do not overlap.
    """

    name: str
    source: str
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    scratch_floats: int
    layers: tuple[Layer, ...] = ()
    batch_scratch_floats: int = 0
    tables: dict[str, bytes] = field(default_factory=dict)  # the large ones, by name
    decisions: tuple[str, ...] = ()  # its other public functions: `_classify` with its batch form, or `_screen`

    @property
    def exports(self) -> list[str]:
        return [self.name, f"{self.name}_batch", *self.decisions]

    def decision(self, kind: str) -> str | None:
        return next((name for name in self.decisions if name.endswith(f"_{kind}")), None)
