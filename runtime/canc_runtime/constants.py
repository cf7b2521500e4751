"""Values of the bus and of the device's C. Nothing is imported, so that `canc check` can use them."""

MAX_STANDARD_ID, MAX_EXTENDED_ID = 0x7FF, 0x1FFFFFFF
EXTENSION_BITS = 18  # of a 29-bit ID, after the 11 that are sent first
REORDER_WINDOW_US = 100_000  # CANC_REORDER_WINDOW: a clock that goes back by more was reset
ANOMALY = "anomaly"  # the class of an alert that names no attack
