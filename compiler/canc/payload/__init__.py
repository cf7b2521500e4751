"""What is inside a message: bit fields, counters, checksums and signals."""
