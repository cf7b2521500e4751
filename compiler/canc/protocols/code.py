"""The protocol stage's tables and calls in C. The rules themselves are in canc_protocols.h and what it includes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from canc.emit.c_text import block, lines
from canc.protocols.addressing import OBD_IDS, id_flags
from canc.protocols.causes import UNKNOWN_SERVICE, refusal
from canc.protocols.model import J1939, BusProtocols, Protocols
from canc.protocols.services import NEGATIVE_RESPONSE, RESPONSE_BIT, SERVICES, service_code

_BYTES_A_LINE = 16
_NULL = "NULL"


class ProtocolCode:
    header = "canc_protocols.h"

    def __init__(self, protocols: Protocols, stage: str, prefix: str) -> None:
        self._protocols, self._stage = protocols, stage
        self._symbol, self._state_type = f"{prefix}_{stage}", f"{prefix}_state"
        self._j1939 = {number: bus.j1939 for number, bus in enumerate(protocols.buses) if bus.j1939}

    def members(self) -> dict[str, str]:
        members = {"diagnostics": ("canc_diagnostics", len(self._protocols.buses))}
        for number, j1939 in self._j1939.items():
            members[f"j1939_{number}"] = "canc_j1939", 1
            members[f"sessions_{number}"] = "canc_session", j1939.sessions
            members[f"names_{number}"] = "canc_name", max(1, len(j1939.names))
        stage = self._stage
        return {f"{stage}_{name}": f"{type} {stage}_{name}[{count}]" for name, (type, count) in members.items()}

    def definitions(self) -> str:
        j1939 = (part for number, rules in self._j1939.items() for part in self._j1939_tables(number, rules))
        return "\n\n".join([*self._service_tables(), *self._id_tables(), *j1939, self._screen(), self._judge()]) + "\n"

    def observe(self, stage_constant: str) -> list[str]:
        finding = f"{self._stage}_finding"
        call = [  # on a copy, so that for all other frames the finding can stay in registers
            f"canc_finding judged = {finding};",
            f"{self._symbol}_judge(state, clock->now, frame, &judged);",
            f"{finding} = judged;",
        ]
        return [f"{finding}.unusual = true;", block(f"if (CANC_RARELY({self._symbol}_may_concern(frame->id)))", call)]

    def lose(self) -> list[str]:
        state = f"state->{self._stage}"
        statements = [f"canc_diagnostics_lose(&{state}_diagnostics[bus], loss);"]
        for n, j1939 in self._j1939.items():
            call = f"canc_j1939_lose({state}_j1939_{n}, {state}_sessions_{n}, {j1939.sessions}u, loss);"
            statements.append(block(f"if (bus == {n}u)", [call]))
        return statements

    def poll(self, stage_constant: str) -> None:
        return None

    def _service_tables(self) -> Iterator[str]:
        protocols, symbol = self._protocols, self._symbol
        cause = {text: number for number, text in enumerate(protocols.details(), 1)}
        allowed = {service_code(name): subs for name, subs in protocols.allow.items()}
        table = [cause[UNKNOWN_SERVICE]] * 256
        for name, code in SERVICES.items():
            table[code] = cause[refusal(name)]
        whole = [code for code, subs in allowed.items() if subs is None]
        for code in (*whole, NEGATIVE_RESPONSE, *(code | RESPONSE_BIT for code in (*SERVICES.values(), *allowed))):
            table[code] = 0
        pairs = [f"0x{code << 8 | sub:04X}u," for code, subs in allowed.items() for sub in subs or ()]
        yield _byte_table(f"{symbol}_refusals", table)
        if pairs:
            yield _array("uint16_t", f"{symbol}_sub_functions", pairs)
        yield (
            f"static const canc_diagnostic_rules {symbol}_diagnostic_rules = {{\n"
            f"  {symbol}_refusals, {f'{symbol}_sub_functions' if pairs else _NULL}, {len(pairs)}u, "
            f"{protocols.requests_a_second}u, {protocols.other_frames_a_second}u}};"
        )

    def _id_tables(self) -> Iterator[str]:
        entries = []
        for number, bus in enumerate(self._protocols.buses):
            name = f"{self._symbol}_ids_{number}"
            ids = sorted({*bus.diagnostic_ids, *bus.ordinary_ids, *bus.waived})
            rows = [f"{{0x{id}u, {id_flags(id)}u, {_traits(bus, id)}}}," for id in ids]
            if rows:
                yield _array("canc_special_id", name, rows)
            entries.append(f"{{{name if rows else _NULL}, {len(rows)}u}},")
        yield _array("canc_special_ids", f"{self._symbol}_ids", entries)

    def _j1939_tables(self, number: int, j1939: J1939) -> Iterator[str]:
        places = [0] * 256
        for place, address in enumerate(j1939.names, 1):
            places[int(address, 16)] = place
        claims = [
            f"{{{{0x{name[8:]}u, 0x{name[:8]}u}}, 0x{address}u}},"
            for address, names in j1939.names.items()
            for name in names
        ]
        places_name, claims_name = f"{self._symbol}_places_{number}", f"{self._symbol}_claims_{number}"
        yield _byte_table(places_name, places)
        if claims:
            yield _array("canc_claim", claims_name, claims)
        yield (
            f"static const canc_j1939_rules {self._symbol}_j1939_{number} = {{\n  {places_name}, "
            f"{claims_name if claims else _NULL}, {len(claims)}u, {j1939.sessions}u, {j1939.claims_a_second}u}};"
        )

    def _screen(self) -> str:
        """Every frame pays for this test, so it reads only the ID, and may let a few too many through."""
        further = sorted({int(id, 16) for bus in self._protocols.buses for id in bus.diagnostic_ids})
        tests = ["canc_is_obd_id(id)", "canc_is_fixed_diagnostic_id(id)"]
        tests += ["canc_near_j1939_management(id)"] if self._j1939 else []
        body = [block(f"if (id < 0x{min([OBD_IDS.start, *further]):X}u)", ["return false;"])]
        if further:
            body.append(block("switch (id)", [*(f"case 0x{id:X}u: return true;" for id in further), "default: break;"]))
        body.append(f"return {' || '.join(tests)};")
        return block(f"static inline bool {self._symbol}_may_concern(uint32_t id)", body)

    def _judge(self) -> str:
        symbol, state, rest = self._symbol, f"state->{self._stage}", "traits, now, frame, finding"
        foreign = f"frame->bus >= {len(self._protocols.buses)}u || (frame->flags & CANC_ERROR) != 0u"
        diagnostic = f"canc_route_diagnostic(&{symbol}_diagnostic_rules, &{state}_diagnostics[frame->bus],\n    {rest})"
        body = [
            block(f"if ({foreign})", ["return;"]),
            f"const uint32_t traits = canc_traits(&{symbol}_ids[frame->bus], frame);",
            block(f"if ({diagnostic})", ["return;"]),
        ]
        for n in self._j1939:
            arguments = f"&{symbol}_j1939_{n}, {state}_j1939_{n}, {state}_sessions_{n},\n    {state}_names_{n}"
            body.append(block(f"if (frame->bus == {n}u)", [f"canc_route_j1939({arguments}, {rest});"]))
        parameters = f"{self._state_type} *state, uint32_t now, const canc_frame *frame, canc_finding *finding"
        return block(f"CANC_SELDOM static void {symbol}_judge({parameters})", body)


def _traits(bus: BusProtocols, id: str) -> str:
    waived = bus.waived.get(id, [])
    traits = {
        "CANC_IS_DIAGNOSTIC": id in bus.diagnostic_ids,
        "CANC_IS_ORDINARY": id in bus.ordinary_ids,
        "CANC_IS_WAIVED": bus.rule_for(int(id, 16), bool(id_flags(id))) in waived,
        "CANC_IS_UNCAPPED": "rate" in waived,
    }
    return " | ".join(name for name, holds in traits.items() if holds) or "0u"


def _array(type: str, name: str, rows: Sequence[str]) -> str:
    return f"static const {type} {name}[] = {{\n{lines(rows)}\n}};"


def _byte_table(name: str, values: Sequence[int]) -> str:
    rows = (values[start : start + _BYTES_A_LINE] for start in range(0, len(values), _BYTES_A_LINE))
    return _array("uint8_t", name, [" ".join(f"{value:2}," for value in row) for row in rows])
