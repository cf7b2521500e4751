"""Microkernels for a whole dense or convolution layer, with its activation and pool."""
