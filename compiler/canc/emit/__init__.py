"""Writing a detector as C."""
