"""Generators that learn attack frames as bits, and measures of what any generator makes."""
