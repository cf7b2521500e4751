"""The float model, compiled so that values inside it can be read and disturbed."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from canc.lower.graphs.reading import rewired
from canc.package.compiled import compile_for_host
from canc.quantize.network import Draft, Network

Floats = NDArray[np.float32]


class Probe:
    """One build serves every trial: a disturbance of each watched value is a part of the input."""

    def __init__(self, network: Network, watched: Iterable[str]) -> None:
        source, draft, values = network.source, Draft(network), list(dict.fromkeys(watched))
        self._shapes, self.output = network.shapes, source.output
        self._inputs = self._places([source.input, *(value for value in values if value != source.input)])
        self._outputs = self._places([*dict.fromkeys([*values, source.output])])
        self._input = source.input
        self.floats = max(place.stop for place in self._inputs.values())
        whole = draft.name()

        def part(value: str, output: str = "") -> str:
            place = self._inputs[value]
            cut = draft.add(f"part {value}", "Slice", whole, [place.start], [place.stop], [1])
            return draft.add(f"part {value}", "Reshape", cut, np.array(self._shapes[value], np.int64), output=output)

        part(source.input, source.input)
        for node in source.nodes:
            names = [draft.name() if name in values else name for name in node.output]
            draft.nodes.append(rewired(node, node.input, names))
            for name, value in zip(names, node.output, strict=True):
                if name != value:
                    draft.add(f"part {value}", "Add", name, part(value), output=value)
        rows = [draft.add(f"row {value}", "Reshape", value, [1, -1]) for value in self._outputs]
        graph = dataclasses.replace(
            source,
            output=draft.add("rows", "Concat", *rows, axis=1),
            nodes=draft.nodes,
            constants=draft.constants,
            input=whole,
            input_shape=(1, self.floats),
        )
        self._run = compile_for_host(network.model(graph, (1, max(place.stop for place in self._outputs.values()))))

    def __call__(self, rows: Floats, disturbances: Mapping[str, Floats] = {}) -> dict[str, Floats]:
        """The watched values and the output, each with a first axis for the rows."""
        inputs = np.zeros((len(rows), self.floats), np.float32)
        for value, addend in [(self._input, rows), *disturbances.items()]:
            inputs[:, self._inputs[value]] += addend.reshape(len(rows), -1)
        outputs = self._run(inputs)
        return {value: outputs[:, at].reshape(len(rows), *self._shapes[value]) for value, at in self._outputs.items()}

    def _places(self, values: list[str]) -> dict[str, slice]:
        ends = itertools.accumulate((math.prod(self._shapes[value]) for value in values), initial=0)
        return {value: slice(*span) for value, span in zip(values, itertools.pairwise(ends), strict=True)}
