"""From a checked spec to a trained detector. Nothing here depends on the target."""
