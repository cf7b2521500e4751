"""Compiling, measuring and writing artifacts."""
