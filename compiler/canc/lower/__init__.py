"""ONNX to freestanding C: tensor operators through TVM, tree ensembles through canc's own back end."""
