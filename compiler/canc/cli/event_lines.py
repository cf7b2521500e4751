"""One line of output for each event: text or JSON, with its AUTOSAR IdsM message if that is asked for."""

from __future__ import annotations

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from canc_runtime import Artifact, Event


def add_idsm(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--idsm", type=_numbers, metavar="INSTANCE:SENSOR[:ID_OFFSET]", help="add each event's AUTOSAR IdsM message"
    )


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){1,2}", text):
        raise ArgumentTypeError("write the IdsM's instance and the sensor's in decimal, such as 1:0")
    return [int(number) for number in text.split(":")]


def event_lines(artifact: Artifact, options: Namespace) -> Callable[[Event], str]:
    from canc_runtime.idsm import IdsmEncoder

    encoder = IdsmEncoder(artifact.machine, *options.idsm) if options.idsm else None

    def line(event: Event) -> str:
        # The live runtime's own events, about an interface, come from no device.
        message = {"idsm": encoder.encode(event).hex()} if encoder and event.record else {}
        return json.dumps(event.to_json() | message) if options.json else "  ".join([str(event), *message.values()])

    return line
