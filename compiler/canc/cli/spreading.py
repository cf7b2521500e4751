"""What the commands that spread their work share."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any


def add_logs(parser: ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a file, a folder, a pattern in quotes or a URL")


def add_spreading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("spreading the work", "The results are the same however it is spread.").add_argument
    add("--jobs", "-j", type=int, metavar="N", help="workers at once; default: the cores, if the work is large enough")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://10.0.0.5:8786")


def spreading_options(options: Namespace) -> dict[str, Any]:
    return {"jobs": options.jobs, "scheduler": options.scheduler}


def print_result(work: Callable[[], Any], as_json: bool) -> None:
    """If some logs fail, the result of the others is printed ahead of the error."""
    from canc.spreading.logs import PartialError

    def show(result: Any) -> None:
        print(json.dumps(result.to_json(), indent=2) if as_json else result, flush=True)

    try:
        show(work())
    except PartialError as error:
        show(error.result)
        raise
