"""A window model's part of the generated C: step fills a ring of rows, and poll runs the model on them."""

from __future__ import annotations

from collections.abc import Sequence

from canc.detector import Model
from canc.emit.c_text import block, lines, render
from canc.encoding import Column
from canc.language.cascade import Line
from canc.lower.code.values import c_float


def ring_capacity(model: Model, buses: int) -> int:
    assert model.window
    backlog = model.encoding.backlog * (1 if model.encoding.ready else buses)
    return 1 << (model.window.size + backlog + 1).bit_length()


class WindowCode:
    def __init__(self, stage: str, model: Model, prefix: str, buses: int) -> None:
        assert model.window
        self._stage, self._model, self._prefix, self._window = stage, model, prefix, model.window
        self._encoding = encoding = model.encoding
        self.capacity = ring_capacity(model, buses)
        self._words = 1 + len(encoding.columns)
        self._shape, self._judge = f"{prefix}_{stage}_shape", f"{prefix}_{stage}_judge"
        self._state, self._rows = f"state->{stage}_window", f"state->{stage}_ring"

    def members(self) -> dict[str, str]:
        stage = self._stage
        return {
            f"{stage}_window": f"canc_window {stage}_window",
            f"{stage}_ring": f"volatile uint32_t {stage}_ring[{self.capacity * self._words}]",
        }

    def fill(self) -> list[str]:
        """Write this frame's row. It joins the window only with `keep`."""
        stage = self._stage
        words = [
            column.expression if column.bits else f"canc_bits_of({column.expression})"
            for column in self._encoding.columns
        ]
        body = [
            f"volatile uint32_t *const row = &{self._rows}[canc_row_start(&{self._shape}, {self._state}.written)];",
            f"row[0] = canc_row_mark(&{self._state}, frame);",
            *(f"row[{place}] = {word};" for place, word in enumerate(words, 1)),
        ]
        return [
            f"{self._state}.steps++;",
            f"const bool {stage}_has_row = {self._encoding.has_row};",
            block(f"if ({stage}_has_row)", body),
        ]

    def keep(self) -> str:
        return f"{self._state}.written += {self._stage}_has_row ? 1u : 0u;"

    def definitions(self, line: Line, stage_constant: str, labels: Sequence[str], predict: str) -> str:
        assert line.threshold is not None
        columns = self._encoding.columns
        stored = [
            Column(column.name, f"row[{n}]" if column.bits else f"canc_float_of(row[{n}])", bits=column.bits)
            for n, column in enumerate(columns, 1)
        ]
        return render(
            "window.c",
            prefix=self._prefix,
            line=line,
            shape=self._shape,
            judge=self._judge,
            window=self._state,
            rows=self._rows,
            size=self._window.size,
            stride=self._window.step,
            capacity=self.capacity,
            words=self._words,
            stage=stage_constant,
            labels=", ".join(labels),
            classes=len(labels),
            features=len(self._encoding.features),
            unpack=lines(write_features(stored, "features"), indent=3),
            predict=predict,
            comparison=line.comparison,
            threshold=c_float(line.threshold),
            millionths=round(line.threshold * 1e6),
        )

    def lose(self) -> list[str]:
        return [f"canc_tear_rows(&{self._state}.tear, {self._state}.written, {self._window.size}u, loss);"]

    def poll(self) -> str:
        return f"{self._judge}(state, now_us, out)"


def write_features(columns: list[Column], array: str) -> list[str]:
    statements, place = [], 0
    for column in columns:
        spread = f"canc_spread_bits({column.expression}, {column.bits}u, &{array}[{place}]);"
        statements.append(spread if column.bits else f"{array}[{place}] = {column.expression};")
        place += len(column.features)
    return statements
