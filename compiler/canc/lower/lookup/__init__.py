"""Layers whose inputs are provably bits, as look-up tables. docs/precision.md has the method."""
