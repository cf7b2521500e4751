"""The rules that an event can name, and how to say what each one saw."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    sentence: str  # may use {observed}, {limit}, {frames} and {detail}
    unit: str
    meaning: str = ""  # empty for a status, or where no waiver applies
    divisor: int = 1  # from the device's integer to `unit`
    has_id: bool = True
    within_limit: str = ""  # the sentence for a rule that can break while `observed` is within `limit`

    def sentence_for(self, observed: float, limit: float) -> str:
        return self.within_limit if self.within_limit and observed <= limit else self.sentence


# In the order of enum canc_rule in canc.h.
RULES = {
    "none": Rule("", ""),
    "score": Rule(
        "score {observed:.4f} is above {limit:.4f}", "score", "A model scored the frame as an attack.", 10**6
    ),
    "unknown_id": Rule("this ID is not in the profile", "frames", "No normal training frame had this ID on this bus."),
    "length": Rule("{observed} bytes long, limit {limit}", "bytes", "The length is outside this ID's range."),
    "format": Rule("this ID never sends {format} frames", "frames", "This ID never sent this sort of frame."),
    "early": Rule(
        "{observed:.2f} ms ahead of schedule, limit {limit:.2f} ms",
        "ms",
        "More frames came than the sender's schedule has room for.",
        1000,
        within_limit="an extra frame made a change that the next one undid",
    ),
    "rate": Rule(
        "a burst of {observed} frames, limit {limit}", "frames", "An event-driven ID sent far more than it ever did."
    ),
    "missing": Rule(
        "no frame for {observed:.0f} ms, limit {limit:.0f} ms",
        "ms",
        "A periodic ID stopped while its bus went on.",
        1000,
    ),
    "bus_silent": Rule("no traffic for {observed:.0f} ms", "ms", divisor=1000, has_id=False),
    "queue_full": Rule("{observed} events were lost", "events", has_id=False),
    "counter": Rule("the counter is {observed}, expected {limit}", "count", "The rolling counter is out of step."),
    "checksum": Rule("the checksum is {observed:#04x}, expected {limit:#04x}", "value", "The checksum is wrong."),
    "multiplexer": Rule(
        "page {observed} is unknown; the last was {limit}",
        "page",
        "The multiplexer selects a page that does not exist.",
    ),
    "error_burst": Rule(
        "a burst of {observed} error frames, limit {limit}", "frames", "Error frames came in a burst.", has_id=False
    ),
    "shutting_down": Rule("{observed} periodic IDs stopped together", "IDs", has_id=False),
    "jump": Rule("{detail} by {observed}, limit {limit}", "counts", "A signal moved faster or sooner than it can."),
    "frozen": Rule(
        "{detail} by {observed}, limit {limit}",
        "counts",
        "A signal that should move stands still.",
    ),
    "disagreement": Rule(
        "{detail} is off by {observed}, limit {limit}", "counts", "A signal disagrees with the signals that predict it."
    ),
    "diagnostic": Rule(
        "{detail} {observed:#04x}", "value", "A diagnostic message is not on the allow list, or is malformed."
    ),
    "transport": Rule("{detail}: {observed}, limit {limit}", "value", "A J1939 transport session breaks the protocol."),
    "address_claim": Rule(
        "{detail}: {observed}, limit {limit}", "value", "A J1939 address claim is not the known one."
    ),
    "signature": Rule("matches {detail}", "frames", "The frame matches the signature of a known attack."),
    "window": Rule("a window's score {observed:.4f} is above {limit:.4f}", "score", divisor=10**6, has_id=False),
    "windows_skipped": Rule("{observed} windows came faster than they could be judged", "windows", has_id=False),
    "overrun": Rule("the receiver lost at least {observed} frames", "frames", has_id=False),
    "bus_off": Rule("the controller is bus-off", "", has_id=False),
    "bus_on": Rule("the controller is back on the bus", "", has_id=False),
    "unforgiven": Rule("frames are lost so often that the rules no longer allow for it", "losses", has_id=False),
    "held_back": Rule("{observed} more of {detail} had no event of their own", "alerts", has_id=False),
    "shadow": Rule("{frames} frame(s) would have matched {detail}", "frames"),
}
RULE_NAMES = tuple(RULES)
WAIVABLE = tuple(name for name, rule in RULES.items() if rule.meaning)
