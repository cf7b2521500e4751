"""The checks behind `canc test`, and their report."""

EMULATED_INSTRUCTIONS = 500_000_000  # on each target, unless the user says otherwise
