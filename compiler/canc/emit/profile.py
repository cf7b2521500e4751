"""A profile's tables and calls in C. The rules themselves are in canc_profile.h."""

from __future__ import annotations

from collections.abc import Sequence

from canc.emit.c_text import block, lines
from canc.profile.model import Message, Profile


class ProfileCode:
    header = "canc_profile.h"

    def __init__(self, profile: Profile, stage: str, prefix: str, buses: Sequence[str]) -> None:
        self._profile, self._stage, self._buses = profile, stage, buses
        self._symbol = f"{prefix}_{stage}"
        self._arguments = (
            f"&{self._symbol}_profile, &state->{stage}_state, state->{stage}_buses, state->{stage}_streams"
        )

    def members(self) -> dict[str, str]:
        """The declaration of each member that this stage adds to the state."""
        stage = self._stage
        return {
            f"{stage}_state": f"canc_profile_state {stage}_state",
            f"{stage}_buses": f"canc_bus {stage}_buses[{len(self._buses)}]",
            f"{stage}_streams": f"canc_stream {stage}_streams[{len(self._profile.messages)}]",
        }

    def definitions(self) -> str:
        symbol, messages = self._symbol, self._profile.messages
        silence = ", ".join(f"{self._profile.silence[bus]}u" for bus in self._buses)
        return (
            f"static const canc_message {symbol}_messages[] = {{\n{lines(map(self._row, messages))}\n}};\n\n"
            f"static const uint32_t {symbol}_silence[] = {{{silence}}};\n\n"
            f"static const canc_profile {symbol}_profile = "
            f"{{{symbol}_messages, {symbol}_silence, {len(messages)}u, {len(self._buses)}u}};\n\n"
            f"static uint32_t {symbol}_slot(const canc_frame *frame) {{\n"
            f"{lines(self._switch(bus) for bus in range(len(self._buses)))}\n"
            "  return CANC_UNKNOWN_SLOT;\n}\n"
        )

    def observe(self, stage_constant: str) -> list[str]:
        finding = f"{self._stage}_finding"
        return [
            f"canc_evidence {self._stage}_evidence;",
            f"canc_profile_observe({self._arguments},\n    {self._symbol}_slot(frame), clock, frame, &{finding}, &{self._stage}_evidence);",
        ]

    def poll(self, stage_constant: str) -> str:
        return f"canc_profile_poll({self._arguments},\n    state->clocks, {stage_constant}, now_us, out)"

    def _row(self, message: Message) -> str:
        formats = " | ".join(f"CANC_SENDS_{name.upper()}" for name in message.formats)
        limits = message.model_dump(exclude={"bus", "id", "frames_seen", "formats", "periodic", "multiplexer"})
        fields = {"key": _key(message), "bus": self._buses.index(message.bus), "formats": formats, **limits}
        return f"{{{', '.join(f'.{name} = {value}' for name, value in fields.items())}}},"

    def _switch(self, bus: int) -> str:
        cases = [
            f"case {_key(message)}: return {slot}u;"
            for slot, message in enumerate(self._profile.messages)
            if message.bus == self._buses[bus]
        ]
        switch = block("switch (canc_key(frame))", [*cases, "default: break;"])
        return block(f"if (frame->bus == {bus}u)", [switch])


def _key(message: Message) -> str:
    return f"CANC_EXTENDED_KEY | 0x{message.id}u" if message.extended else f"0x{message.id}u"
