"""What is on the bus and how far the logger can be trusted, gathered from a log of any length in fixed memory."""
