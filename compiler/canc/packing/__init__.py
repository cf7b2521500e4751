"""Building, signing and showing update packs. Their bytes and key files are in `canc_runtime.packs`."""
