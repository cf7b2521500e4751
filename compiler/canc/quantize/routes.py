"""How each layer gets its input: from an earlier layer without leaving integers, or from floats."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.typing import NDArray

from canc.lower.graphs.evaluating import function_of
from canc.lower.graphs.operators import POOLS
from canc.quantize.layers import MOVES, Channels, Layer, Reals, as_line, by_channel, channels_along, moved
from canc.quantize.network import Network

_KEEP_SCALES = ("Relu", "LeakyRelu")  # f(s * x) = s * f(x) for any positive s


@dataclass(frozen=True, eq=False)
class Relay:
    """A value between two layers that a pool or an activation reads as integers."""

    value: str
    channels: Channels
    nodes: list[onnx.NodeProto]  # that read it

    @property
    def is_pool(self) -> bool:
        return self.nodes[0].op_type in POOLS

    @property
    def takes_largest(self) -> bool:
        return self.nodes[0].op_type.endswith("MaxPool")


@dataclass(frozen=True, eq=False)
class Route:
    layer: Layer
    start: str  # where its input is last computed. Only moves follow, or the line.
    # From floats: the scale and shift of each channel that the graph applies to `start`. They can be replaced.
    line: tuple[Reals, Reals] | None = None
    # From a layer:
    earlier: Layer | None = None
    relays: list[Relay] = field(default_factory=list)
    # The earlier layer's output that each input comes from, if scaling that output scales the input.
    origins: NDArray[np.intp] | None = None


def find_routes(network: Network, layers: list[Layer]) -> list[Route]:
    by_output = {layer.node.output[0]: layer for layer in layers}
    found = {route.layer: route for layer in layers if (route := _onwards(network, layer, by_output))}
    folded = {node.output[0] for layer in layers for node in layer.folded}
    return [found.get(layer) or _from_floats(network, layer, folded) for layer in layers]


def _from_floats(network: Network, layer: Layer, folded: set[str]) -> Route:
    value, channels = layer.input, channels_along(network.shapes[layer.input], layer.axis)
    scale, shift = np.ones(channels.max() + 1), np.zeros(channels.max() + 1)
    while (node := network.producers.get(value)) and network.only_reader(value) and value not in folded:
        source = next((name for name in node.input if name not in network.constants), "")
        line = as_line(network, node, source, channels) if network.shapes.get(source) == channels.shape else None
        if not line or not line[0].all() or (layer.is_padded and line[1].any()):
            break
        value, scale, shift = source, scale * line[0], shift + scale * line[1]
    return Route(layer, value, (scale, shift))


def _onwards(network: Network, earlier: Layer, layers: dict[str, Layer]) -> Route | None:
    start, channels = earlier.result, earlier.result_channels
    value, keeps_scales = start, True
    relays: list[Relay] = []
    while True:
        reader = network.only_reader(value)
        if reader and (layer := layers.get(reader.output[0])):
            origins = by_channel(channels, channels_along(channels.shape, layer.axis)) if keeps_scales else None
            return Route(layer, start, None, earlier, relays, None if origins is None else origins.astype(np.intp))
        if reader and reader.op_type in MOVES:
            value, channels = reader.output[0], moved(network, reader, channels)
            continue
        if reader and reader.op_type in POOLS and not any(reader.output[1:]):
            relays.append(Relay(value, channels, [reader]))
            corner = channels[:, :, *[slice(1)] * (channels.ndim - 2)]
            keeps_scales &= bool((channels == corner).all())
            value, channels = reader.output[0], np.broadcast_to(corner, network.shapes[reader.output[0]])
        elif nodes := function_of(network.static, value):
            if start != earlier.result or len(nodes) > 1 or nodes[0].op_type not in ("Relu", "Clip"):
                relays.append(Relay(value, channels, nodes))
            keeps_scales &= all(node.op_type in _KEEP_SCALES for node in nodes)
            value = nodes[-1].output[0]
        else:
            return None
        start = value
