"""Tables as data: loading, splitting, training, packaging and measuring."""
