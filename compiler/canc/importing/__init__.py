"""Models from elsewhere, as the ONNX that lowering takes."""
