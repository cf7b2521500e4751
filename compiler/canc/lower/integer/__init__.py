"""Quantised graphs: reading their QuantizeLinear and DequantizeLinear nodes, and lowering layers to integers."""
