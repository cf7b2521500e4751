"""Tree ensembles to C."""
