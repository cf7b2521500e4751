"""The self-test of one artifact. The code that records its results is the code that later checks them."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from canc.emit.c_text import block, lines, render
from canc.emit.placement import table_list_symbol
from canc.emit.sources import Sources
from canc.golden.inputs import golden_inputs
from canc.golden.scenes import FUNCTIONS, ORIGIN_US, POLL, STEP, Call, Scene, choose_scenes
from canc.lower.code.values import c_table
from canc_runtime.errors import CancError
from canc_runtime.events import EVENT, NO_STAGE, Event
from canc_runtime.frames import EXTENDED, format_id
from canc_runtime.machine import Machine
from canc_runtime.manifest import ModelEntry
from canc_runtime.self_test import GOLDEN_FILE, run_self_test, self_test_memory

RECORDER = "harness/canc_record.c"
_FORMAT_VERSION = 1
_PAYLOADS_ARE_MADE_UP = "Its frames have IDs, lengths and gaps from the logs, and made-up payloads."
_VALUES_ARE_MIXED = "Its inputs mix single values from the model's samples, if it had any."
_BUFFERS = ("input", "output", "scratch")


class SelfTest:
    def __init__(self, sources: Sources) -> None:
        assert sources.samples
        self._sources, self._samples, self._prefix = sources, sources.samples, sources.prefix
        self.path = f"src/{sources.prefix}_self_test.c"
        if self.path in sources.files:
            raise CancError("a model's stage cannot be called `self_test`, as the artifact has a function of that name")
        self._interface = self._samples.interface
        self._model: ModelEntry | None = None if self._interface else self._samples.entries[self._prefix]
        own = [f"{self._prefix}_state *state"] if self._interface else [f"float *{name}" for name in _BUFFERS]
        self._names = {
            "prefix": self._prefix,
            "parameters": ", ".join(own),
            "arguments": ", ".join(parameter.partition("*")[2] for parameter in own),
        }
        self._players = "\n".join(self._player_definitions())

    def recorder(self) -> dict[str, str]:
        """The file to build with the artifact's own, for `record` to call."""
        parameters, arguments = self._names["parameters"], self._names["arguments"]
        parts = [f'#include "../src/canc_golden.h"\n#include "../src/{self._prefix}.h"\n', self._players]
        parts.append(block("uint32_t canc_record_constants(void)", ["return golden_constants();"]))
        for number in range(len(self._sources.models)):
            head = f"uint32_t canc_record_model{number}({parameters}, const uint32_t *pool, uint32_t size, uint32_t at)"
            parts.append(block(head, [f"return golden_infer{number}({arguments}, pool, size, at);"]))
        parts += [render("record_calls.c", **self._names)] if self._interface else []
        return {RECORDER: "\n".join(parts) + "\n"}

    def record(self, machine: Machine) -> dict[str, str]:
        """The self-test's source and its readable twin."""
        definitions, checks = [self._players], []
        vectors: list[dict[str, Any]] = []
        for number, stage in enumerate(self._sources.models):
            definitions += self._record_model(machine, number, stage, vectors)
            checks.append(f"golden_check{number}")
        reached = set(self._sources.models)
        if self._interface:
            scenes = choose_scenes(machine, self._interface, self._samples.traffic)
            definitions += self._record_calls(scenes, vectors)
            checks.append("golden_check_calls")
            reached |= {self._interface["stages"][n] for scene in scenes for n in scene.stages() - {NO_STAGE}}
        privacy = _PAYLOADS_ARE_MADE_UP if self._interface else _VALUES_ARE_MIXED
        source = render(
            "self_test.c",
            **self._names,
            privacy=privacy,
            definitions="\n".join(definitions),
            constants=_hex(machine.call("canc_record_constants")),
            checks=lines(
                (
                    block("if (result == CANC_SELF_TEST_PASSED)", [call]) if number else call
                    for number, call in enumerate(f"result = {check}({self._names['arguments']});" for check in checks)
                ),
                2,
            ),
        )
        head = {"format_version": _FORMAT_VERSION, "privacy": privacy, "stages_reached": sorted(reached)}
        rows = ",\n".join(json.dumps({"number": n, **vector}) for n, vector in enumerate(vectors, 1))
        return {self.path: source, GOLDEN_FILE: f'{json.dumps(head)[:-1]}, "vectors": [\n{rows}\n]}}\n'}

    def run(self, machine: Machine) -> None:
        run_self_test(machine, self._prefix, self._model)

    def _player_definitions(self) -> Iterable[str]:
        lists = [table_list_symbol(path) for path in self._sources.files if path[:4] + path[-2:] == "src/.c"]
        yield "".join(f"extern const canc_constants {name}[];\n" for name in lists)
        sums = [f"digest = canc_digest_constants(digest, {name});" for name in lists]
        body = ["uint32_t digest = CANC_EMPTY_DIGEST;", *sums, "return digest;"]
        yield block("static uint32_t golden_constants(void)", body) + "\n"
        for number, (stage, model) in enumerate(self._sources.models.items()):
            buffers, result = list(_BUFFERS), "digest"
            if self._interface:
                start = "poll_" if stage in self._interface.get("windows", {}) else ""
                buffers = [f"state->{start}{name}" for name in ("features", "probabilities", "scratch")]
            elif classify := model.decision("classify"):
                result = f"canc_digest_word(digest, {classify}(input, scratch))"
            yield render(
                "golden_model.c",
                **self._names,
                **dict(zip(_BUFFERS, buffers, strict=True)),
                number=number,
                function=model.name,
                inputs=math.prod(model.input_shape),
                outputs=math.prod(model.output_shape),
                result=result,
            )
        if self._interface:
            fields = (f"digest = canc_digest_word(digest, (uint32_t)event->{name});" for name in EVENT.names or ())
            yield render("golden_calls.c", **self._names, origin=ORIGIN_US, event_fields=lines(fields, 3))

    def _record_model(self, machine: Machine, number: int, stage: str, vectors: list[dict[str, Any]]) -> list[str]:
        model, first = self._sources.models[stage], len(vectors) + 1
        inputs = golden_inputs(model, self._samples.rows.get(stage))
        memory, buffers = (self_test_memory(machine, own) for own in (self._model, self._samples.entries[stage]))
        digests = []
        for at in range(0, inputs.count * inputs.stride, inputs.stride):
            digests.append(machine.call(f"canc_record_model{number}", *memory, inputs.pool, len(inputs.pool), at))
            buffers[0][:] = np.resize(np.roll(inputs.pool, -at), len(buffers[0]))
            machine.call(model.name, *buffers)
            vectors.append(
                {"call": model.name, "input": _spelt(buffers[0][: len(inputs.pool)]), "output": _spelt(buffers[1])}
            )
        shape = {"count": inputs.count, "size": len(inputs.pool), "stride": inputs.stride}
        return [
            c_table("uint32_t", f"golden_pool{number}", [*map(_hex, inputs.pool.view(np.uint32).tolist())]),
            c_table("uint32_t", f"golden_digests{number}", [*map(_hex, digests)]),
            render("check_model.c", **self._names, **shape, number=number, first=first),
        ]

    def _record_calls(self, scenes: list[Scene], vectors: list[dict[str, Any]]) -> list[str]:
        played = [pair for scene in scenes for pair in zip(scene.calls, scene.results, strict=True)]
        first = len(vectors) + 1
        vectors += [self._described(call, result) for call, result in played]
        rows = [
            f"{{{c.after_us}u, 0x{c.value:X}u, {c.function}u, {c.bus}u, {c.flags}u, {len(c.data)}u, "
            f"{_hex(result['digest'])}}}, /* {number}: {FUNCTIONS[c.function]} */"
            for number, (c, result) in enumerate(played, first)
        ]
        return [
            block(f"static const golden_call golden_calls[{len(rows)}] =", rows) + ";\n",
            c_table("uint8_t", "golden_data", [f"{byte}u" for call, _ in played for byte in call.data] + ["0u"]),
            render("check_calls.c", **self._names, count=len(rows), first=first),
        ]

    def _described(self, call: Call, result: np.void) -> dict[str, Any]:
        interface = self._interface
        assert interface
        entry: dict[str, Any] = {"call": FUNCTIONS[call.function], "time_us": ORIGIN_US + call.after_us}
        if call.function == POLL:
            event = Event.decode(result["event"].item(), interface, interface["buses"]) if result["digest"] else None
            return entry | {"event": event and dataclasses.asdict(event)}
        if call.function != STEP:
            return entry | {"bus": call.bus, "value": call.value}
        verdict = result["verdict"]
        return entry | {
            "bus": call.bus,
            "id": format_id(call.value, bool(call.flags & EXTENDED)),
            "flags": call.flags,
            "data": call.data.hex(),
            "label": interface["classes"][verdict["label"]],
            "stage": None if verdict["stage"] == NO_STAGE else interface["stages"][verdict["stage"]],
            "blames_back": int(verdict["blames_back"]),
            "score": str(verdict["score"]),
            "score_bits": f"{verdict['score'].view(np.uint32):08X}",
        }


def _spelt(floats: Iterable[np.float32]) -> str:
    """The shortest decimals that give the same floats. JSON's own numbers have no NaN."""
    return " ".join(map(str, floats))


def _hex(word: int) -> str:
    return f"0x{word:08X}u"
