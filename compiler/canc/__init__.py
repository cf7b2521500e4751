"""A compiler for CAN-bus intrusion detectors. Each command is also a function here."""

from typing import TYPE_CHECKING

from canc_runtime.exports import lazy_exports

__all__ = [
    "EXAMPLES",
    "Artifact",
    "CancError",
    "Difference",
    "Evaluation",
    "Event",
    "Explanation",
    "Frames",
    "Generated",
    "Inspection",
    "Measurement",
    "Mined",
    "MissingExtra",
    "Note",
    "PartialError",
    "ReadOptions",
    "Result",
    "Spec",
    "SpecError",
    "TestReport",
    "Tuning",
    "__version__",
    "build",
    "build_until",
    "check",
    "compile",
    "convert",
    "diff",
    "draft_pack",
    "endorse",
    "eval",
    "eval_tables",
    "explain",
    "finish_pack",
    "fmt",
    "generate",
    "init",
    "init_example",
    "inject",
    "inspect",
    "load",
    "measure",
    "mine",
    "mine_reports",
    "pack",
    "read_chunks",
    "read_log",
    "read_table",
    "simulate",
    "test",
    "try_signatures",
    "tune",
    "write_log",
]

if TYPE_CHECKING:
    from canc.building import build, build_until
    from canc.compiling import compile
    from canc.converting import convert
    from canc.diffing.difference import Difference, diff
    from canc.evaluate.evaluation import Evaluation, eval, eval_tables
    from canc.explaining import Explanation, explain
    from canc.formatting import fmt
    from canc.generating import Generated, generate
    from canc.inspection.report import Report as Inspection
    from canc.inspection.report import inspect
    from canc.language.checker import SpecError, check
    from canc.language.spec import Spec
    from canc.mining.fleet import mine_reports
    from canc.mining.logs import mine
    from canc.mining.results import Mined
    from canc.mining.trying import try_signatures
    from canc.packing.endorsing import endorse
    from canc.packing.signing import draft_pack, finish_pack, pack
    from canc.regression.report import Report as TestReport
    from canc.simulating import inject, simulate
    from canc.spreading.logs import PartialError
    from canc.starter import init
    from canc.starter_examples import EXAMPLES, init_example
    from canc.testing import Measurement, measure, test
    from canc.tuning.report import Tuning
    from canc.tuning.search import tune
    from canc.versions import __version__
    from canc_runtime.artifact import Artifact, load
    from canc_runtime.errors import CancError, MissingExtra, Note
    from canc_runtime.events import Event
    from canc_runtime.frames import Frames
    from canc_runtime.logs import ReadOptions, read_chunks, read_log, write_log
    from canc_runtime.replay import Result
    from canc_runtime.tables import read_table
else:
    __getattr__, __dir__ = lazy_exports(__name__)
