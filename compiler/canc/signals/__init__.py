"""The `signals` encoder: finding signals, choosing among them, and sampling them on the device."""
