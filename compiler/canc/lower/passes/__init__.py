"""Rewriting a float graph into the nodes that have kernels."""
