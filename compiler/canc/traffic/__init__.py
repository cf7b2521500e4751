"""Simulated bus traffic, and attacks injected into any capture."""
