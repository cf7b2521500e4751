"""Readable names for the layers of the cost table, from what each exporter calls its nodes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx

from canc.lower.graphs.layers import name_after_layers
from canc.lower.graphs.rearranging import REARRANGING

_KERAS_MODEL = re.compile(r"(sequential|functional|model|StatefulPartitionedCall)(_\d+)*")
_AUXILIARY = (*REARRANGING, "Constant", "ConstantOfShape", "Shape", "Cast")
_SCOPES = "pkg.torch.onnx.name_scopes"


def name_layers(nodes: Sequence[onnx.NodeProto], producer: str) -> None:
    """Name each node after its layer alone."""
    for node in nodes:
        name = node.name if isinstance(node.name, str) else ""  # protobuf gives bytes for text that is not UTF-8
        if producer == "tf2onnx":
            name = next((part for part in name.split("/")[1:-1] if not _KERAS_MODEL.fullmatch(part)), "")
        elif producer in ("skl2onnx", "OnnxMLTools"):
            name = ""
        elif producer == "pytorch" and "/" not in name:
            name = _torch_module(node)
        node.name = name
    name_after_layers(nodes)
    kinds: dict[str, str] = {}
    for node in sorted(nodes, key=lambda node: node.op_type in _AUXILIARY):  # a Sequential numbers its modules
        if node.name.isdecimal():
            node.name = f"{node.name}.{kinds.setdefault(node.name, node.op_type)}"


def _torch_module(node: onnx.NodeProto) -> str:
    """A layer that took in a batch norm has that one's scope, so the name of its weights comes first."""
    weights = (name for name in node.input[1:2] if isinstance(name, str) and name.endswith(".weight"))
    scopes = (
        re.findall(r"'([^']*)'", str(entry.value))[-2:-1] for entry in node.metadata_props if entry.key == _SCOPES
    )
    return next((name.removesuffix(".weight") for name in weights), "") or "".join(next(scopes, []))
