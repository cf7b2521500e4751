"""Deriving signatures from attack frames, against attack-free traffic."""
