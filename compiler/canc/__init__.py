"""A compiler for CAN-bus intrusion detectors. Each command is also a function here."""

from typing import TYPE_CHECKING

from canc_runtime.errors import CancError
from canc_runtime.exports import lazy_exports

__all__ = [
    "CancError",
    "SpecError",
    "build",
    "build_until",
    "check",
    "compile",
    "diff",
    "draft_pack",
    "endorse",
    "eval",
    "explain",
    "finish_pack",
    "generate",
    "init",
    "inspect",
    "measure",
    "mine",
    "mine_reports",
    "pack",
    "test",
    "try_signatures",
    "tune",
]

if TYPE_CHECKING:
    from canc.building import build, build_until
    from canc.compiling import compile
    from canc.diffing.difference import diff
    from canc.evaluate.evaluation import eval
    from canc.explaining import explain
    from canc.generating import generate
    from canc.inspection.report import inspect
    from canc.language.checker import SpecError, check
    from canc.mining.fleet import mine_reports
    from canc.mining.logs import mine
    from canc.mining.trying import try_signatures
    from canc.packing.endorsing import endorse
    from canc.packing.signing import draft_pack, finish_pack, pack
    from canc.starter import init
    from canc.testing import measure, test
    from canc.tuning.search import tune
else:
    __getattr__ = lazy_exports(
        __name__,
        {"compile": "compiling", "init": "starter", "inspect": "inspection.report", "diff": "diffing.difference"}
        | {"eval": "evaluate.evaluation", "explain": "explaining", "tune": "tuning.search", "generate": "generating"}
        | {"endorse": "packing.endorsing"}
        | dict.fromkeys(("draft_pack", "finish_pack", "pack"), "packing.signing")
        | {"mine": "mining.logs", "mine_reports": "mining.fleet", "try_signatures": "mining.trying"}
        | dict.fromkeys(("measure", "test"), "testing")
        | dict.fromkeys(("build", "build_until"), "building")
        | dict.fromkeys(("SpecError", "check"), "language.checker"),
    )
