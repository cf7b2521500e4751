"""Checking a spec: its names, arguments, units, shapes and files, before any work starts."""
