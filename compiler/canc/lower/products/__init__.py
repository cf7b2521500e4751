"""Dense and convolution layers in floats."""
