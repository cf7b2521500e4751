"""Learning how signals move, to find masquerades: frames with normal timing and false values."""
