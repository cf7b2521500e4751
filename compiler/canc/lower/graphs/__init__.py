"""Reading an ONNX graph: its operators, shapes, constants, layers and trees. Nothing here knows a target."""
