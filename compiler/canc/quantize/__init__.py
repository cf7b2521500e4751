"""From a float ONNX model to one in QDQ form. docs/precision.md has the method."""
