"""`canc tune`: searching the ranges of a spec on validation data."""
