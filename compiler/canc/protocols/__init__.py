"""Rules that come from standards: diagnostic requests, and J1939 transport and address claims."""
