"""Measuring a compiled detector against labelled traffic."""
