"""Pools, and depthwise and small grouped convolutions: layers whose results each read one small window."""
