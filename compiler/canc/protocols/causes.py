"""What an alert's `detail` says. The rule's sentence adds the observed value."""

# In the order of the enums in canc_diagnostics.h and canc_j1939.h.
PROTOCOL_CAUSES = (
    "a malformed ISO-TP frame; it starts with",
    "consecutive frames keep coming out of place; this one starts with",
    "a response on an ID for requests; its service is",
    "diagnostic requests in a second",
    "diagnostic responses and transfer frames in a second",
    "bytes in a transport frame",
    "an unknown control byte",
    "a request to send has the global destination",
    "the announced size does not fit the packet count",
    "a packet number outside the session",
    "a clear to send asks for a packet outside the session",
    "milliseconds that the session has been held open",
    "packets repeated or without a session",
    "sessions announced again before any data",
    "sessions announced with no room left",
    "bytes in an address claim",
    "a claim to an address that training never showed",
    "the address is claimed under another NAME; its identity number",
    "address claims in a second",
)
UNKNOWN_SERVICE = "an unknown service; it is"


def refusal(service: str) -> str:
    return f"{service} is not on the allow list; the request is"


def summary(cause: str) -> str:
    """Without the words that lead up to the observed value."""
    return cause.partition(";")[0]
