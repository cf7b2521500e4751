"""A profile's tables and calls in C. The rules themselves are in canc_profile.h and the headers that it includes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from canc.emit.c_text import block, c_struct, lines
from canc.payload.checksums import crc_table
from canc.profile.model import Bits, Message, Profile

_LIMITS = ("period", "tolerance", "credit", "spread", "jitter", "deadline", "refill", "burst", "shortest", "longest")
_MASKS = ("busy", "fixed", "fixed_value")


class ProfileCode:
    header = "canc_profile.h"

    def __init__(self, profile: Profile, stage: str, prefix: str, buses: Sequence[str]) -> None:
        numbers = [buses.index(message.bus) for message in profile.messages]
        assert numbers == sorted(numbers), "poll searches one bus after another"
        self._profile, self._stage, self._buses = profile, stage, buses
        self._symbol = f"{prefix}_{stage}"
        self._state = f"&state->{stage}_state, state->{stage}_buses, state->{stage}_streams"
        self._live: str | None = None  # the bank that holds the limits, if a pack can change them
        self.gives_evidence = False  # set where a later line reads it
        self._tables: dict[str, str] = {}  # the name of each constant, by its declaration with @ for the name

    def members(self) -> dict[str, str]:
        stage = self._stage
        followed = {f"{stage}_followed": f"uint32_t {stage}_followed[{len(self._profile.messages)}]"}
        return {
            f"{stage}_state": f"canc_profile_state {stage}_state",
            f"{stage}_buses": f"canc_bus {stage}_buses[{len(self._buses)}]",
            f"{stage}_streams": f"canc_stream {stage}_streams[{len(self._profile.messages)}]",
        } | (followed if self._live else {})

    def take_limits(self, live: str) -> list[str]:
        """Read the limits from the bank `live` from now on. Gives the members that each bank needs."""
        self._live, self.header = live, "canc_limits.h"
        stage, count = self._stage, len(self._profile.messages)
        return [
            f"canc_bus_limits {stage}_buses[{len(self._buses)}]",
            f"canc_message {stage}_messages[{count}]",
            f"uint32_t {stage}_stamps[{count}]",
        ]

    def built_in_limits(self) -> list[str]:
        """Statements that fill `bank` with the trained limits."""
        return [f"canc_copy_limits({self._bank()});"]

    def read_limits(self) -> str:
        """An expression of `bank`, `section` and `length` that is false if the limits are refused."""
        return f"canc_read_limits({self._bank()}, section, length)"

    def definitions(self) -> str:
        symbol, profile = self._symbol, self._profile
        messages = lines(f"{self._message(message)}," for message in profile.messages)
        buses = lines(f"{c_struct(**profile.buses[bus].model_dump())}," for bus in self._buses)
        switches = [*map(self._switch, range(len(self._buses))), "return CANC_UNKNOWN_SLOT;"]
        return "\n\n".join(
            [
                "\n".join(f"static const {text.replace('@', name)};" for text, name in self._tables.items()),
                f"static const canc_message {symbol}_messages[] = {{\n{messages}\n}};",
                f"static const canc_bus_limits {symbol}_buses[] = {{\n{buses}\n}};",
                f"static const canc_profile {symbol}_profile = {self._whole(symbol)};",
                block(f"static uint32_t {symbol}_slot(const canc_frame *frame)", switches) + "\n",
            ]
        )

    def observe(self, stage_constant: str) -> list[str]:
        evidence = f"{self._stage}_evidence"
        results = f"&{self._stage}_finding, {f'&{evidence}' if self.gives_evidence else 0}"
        stage, slot = self._stage, f"{self._symbol}_slot(frame)"
        before = [f"canc_evidence {evidence};"] if self.gives_evidence else []
        if self._live:
            follow = f"{self._live}.{stage}_stamps, state->{stage}_followed, state->{stage}_streams"
            before += [f"const uint32_t {stage}_slot = {slot};", f"canc_follow_limits({follow}, {stage}_slot);"]
            slot = f"{stage}_slot"
        return [*before, f"canc_profile_observe({self._arguments()},\n    {slot}, clock, frame, {results});"]

    def alerted(self) -> str:
        return f"canc_profile_alerted(&{self._symbol}_profile, state->{self._stage}_buses, clock, frame);"

    def lose(self) -> list[str]:
        return [f"canc_profile_lose(&state->{self._stage}_buses[bus], &state->clocks[bus], loss);"]

    def poll(self, stage_constant: str) -> str:
        return (
            f"canc_profile_poll({self._arguments()},\n    state->clocks, &state->alarms, {stage_constant}, now_us, out)"
        )

    def _arguments(self) -> str:
        if self._live:  # made on the spot, so that its counts stay constants, which bound the loops
            return f"&(const canc_profile){self._whole(f'{self._live}.{self._stage}')},\n    {self._state}"
        return f"&{self._symbol}_profile, {self._state}"

    def _whole(self, tables: str) -> str:
        profile = self._profile
        numbers = (profile.startup, profile.shutdown, len(profile.messages), len(self._buses))
        return f"{{{tables}_messages, {tables}_buses, {', '.join(f'{number}u' for number in numbers)}}}"

    def _bank(self) -> str:
        parts = (f"bank->{self._stage}_{part}" for part in ("buses", "messages", "stamps"))
        return f"&{self._symbol}_profile, {', '.join(parts)}"

    def _message(self, message: Message) -> str:
        masks = {name: np.frombuffer(bytes.fromhex(getattr(message, name)), "<u4") for name in _MASKS}
        return c_struct(
            key=_key(message),
            bus=self._buses.index(message.bus),
            formats=" | ".join(f"CANC_SENDS_{name.upper()}" for name in message.formats),
            **{name: getattr(message, name) for name in (*_LIMITS, "usual_flips")},
            extras=f"CANC_EXTRAS_{message.extras.upper()}",
            **{name: f"{{{low:#x}u, {high:#x}u}}" for name, (low, high) in masks.items()},
            guards=self._guards(message),
        )

    def _guards(self, message: Message) -> str | None:
        fields: dict[str, object] = {}
        if counter := message.counter:
            last = counter.first + counter.modulus - 1
            fields |= {
                "counter": _bits(counter),
                "counter_first": counter.first,
                "counter_last": last,
                "counter_step": counter.step,
                "counter_stated": int(counter.stated),
            }
        if checksum := message.checksum:
            is_crc = "crc" in checksum.method
            table = crc_table(checksum.polynomial, checksum.method == "reflected_crc") if is_crc else None
            fields |= {
                "checksum": _bits(checksum),
                "method": "CANC_CRC" if is_crc else f"CANC_{checksum.method.upper()}",
                "constant": checksum.constant,
                "length": checksum.length,
                "checksum_stated": int(checksum.stated),
                "checksum_certain": int(checksum.stated or checksum.certain),
                "crc_suffix": checksum.suffix_bytes,
                "crc_table": None if table is None else self._bytes(table.tolist()),
            }
        if (multiplexer := message.multiplexer) and multiplexer.pages is not None:
            pages = np.packbits(np.isin(np.arange(1 << multiplexer.bits), multiplexer.pages), bitorder="little")
            fields |= {"multiplexer": _bits(multiplexer), "pages": self._bytes(pages.tolist())}
        return f"&{self._constant(f'canc_guards @ = {c_struct(**fields)}')}" if fields else None

    def _bytes(self, values: list[int]) -> str:
        return self._constant(f"uint8_t @[] = {{{', '.join(map(str, values))}}}")

    def _constant(self, declaration: str) -> str:
        return self._tables.setdefault(declaration, f"{self._symbol}_table_{len(self._tables)}")

    def _switch(self, bus: int) -> str:
        cases = [
            f"case {_key(message)}: return {slot}u;"
            for slot, message in enumerate(self._profile.messages)
            if message.bus == self._buses[bus]
        ]
        return block(f"if (frame->bus == {bus}u)", [block("switch (canc_key(frame))", [*cases, "default: break;"])])


def _bits(field: Bits) -> str:
    return f"{{{field.byte}, {field.shift}, {(1 << field.bits) - 1:#x}}}"


def _key(message: Message) -> str:
    return f"CANC_EXTENDED_KEY | 0x{message.id}u" if message.extended else f"0x{message.id}u"
