"""ONNX to freestanding C. docs/lowering.md has the steps."""
