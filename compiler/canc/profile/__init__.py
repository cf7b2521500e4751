"""The profile: what normal traffic looks like, ID by ID."""
