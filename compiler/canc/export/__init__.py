"""Trained models as standard ONNX."""
