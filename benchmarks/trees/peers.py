"""Each peer's code for a model, behind the four calls that canc's artifacts have."""

from __future__ import annotations

import copy
import functools
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.c_builds import COMPILERS, kept
from benchmarks.trees.models import Model
from canc.lower.graphs.trees import round_down

_INT16_MAX = 32767
_NODES_A_UNIT = 800  # tl2cgen's own way to split its C, which in one function takes minutes to compile

# `raw` gives the sums before any logistic function or softmax, so that a decision pays for neither.
_CALLS = """
#include <math.h>
#include <stdint.h>
static inline void finish(const float *sums, float *out) {{ {finish} }}
static inline int32_t decide(const float *sums) {{
  if ({sums} == 1) return sums[0] > 0;
  int32_t best = 0;
  for (int32_t i = 1; i < {sums}; ++i) best = sums[i] > sums[best] ? i : best;
  return best;
}}
#ifndef OWN_CALLS
void model_predict(const float *in, float *out) {{ float sums[{sums} + 1]; raw(in, sums); finish(sums, out); }}
int32_t model_classify(const float *in) {{ float sums[{sums} + 1]; raw(in, sums); return decide(sums); }}
#endif
#ifdef RAW_ROWS
#define IN_BLOCKS(each) for (uint32_t first = 0; first < rows; first += 1024) {{ \\
  float sums[1024 * {sums}]; \\
  const uint32_t count = rows - first < 1024 ? rows - first : 1024; \\
  RAW_ROWS(in + first * {features}, sums, count); \\
  for (uint32_t i = 0; i < count; ++i) each; }}
void model_predict_batch(uint32_t rows, const float *in, float *out) {{
  IN_BLOCKS(finish(sums + i * {sums}, out + (first + i) * {outputs}))
}}
void model_classify_batch(uint32_t rows, const float *in, int32_t *out) {{
  IN_BLOCKS(out[first + i] = decide(sums + i * {sums}))
}}
#elif defined(__x86_64__)
void model_predict_batch(uint32_t rows, const float *in, float *out) {{
  for (uint32_t i = 0; i < rows; ++i) model_predict(in + i * {features}, out + i * {outputs});
}}
void model_classify_batch(uint32_t rows, const float *in, int32_t *out) {{
  for (uint32_t i = 0; i < rows; ++i) out[i] = model_classify(in + i * {features});
}}
#endif
const void *const calls[] = {{model_predict, model_classify}};
"""
_COPY = "for (int i = 0; i < {0}; ++i) out[i] = sums[i];"
_LOGISTIC = "out[1] = 1.0f / (1.0f + expf(-sums[0])); out[0] = 1.0f - out[1];"
_SOFTMAX = """float top = sums[0], total = 0;
  for (int i = 1; i < {0}; ++i) top = sums[i] > top ? sums[i] : top;
  for (int i = 0; i < {0}; ++i) total += out[i] = expf(sums[i] - top);
  for (int i = 0; i < {0}; ++i) out[i] /= total;"""


@dataclass(frozen=True)
class Peer:
    """`write(model, folder)` gives C that defines `raw(in, sums)`."""

    package: str
    option: str
    write: Callable[[Model, Path], str]
    runs_on_device: bool = True
    compilers: tuple[str, ...] = COMPILERS
    is_slow: bool = False  # by orders of magnitude, so a few rows will do

    def source(self, model: Model) -> str:
        def make(path: Path) -> None:
            path.write_text(self.write(model, path.parent) + _calls(model), encoding="utf-8")

        identity = (model.onnx.SerializeToString(), model.train[:8].tobytes(), Path(__file__).read_bytes())
        return kept(".c", (self.package, version(self.package), self.option, identity), make).read_text("utf-8")


def peers_for(model: Model) -> Iterator[Peer]:
    yield Peer("m2cgen", "", _m2cgen)
    yield Peer("tl2cgen", "", functools.partial(_tl2cgen, quantised=False))
    yield Peer("tl2cgen", "quantised", functools.partial(_tl2cgen, quantised=True))
    # It searches every node of the ensemble at each step, which takes minutes to emulate for one row.
    yield Peer("emx-onnx-cgen", "", _emx, runs_on_device=False, compilers=("gcc",), is_slow=True)
    if model.library == "lightgbm":
        for option, trees in (("blocks of 34", 34), ("one block", model.estimator.booster_.num_trees())):
            yield Peer(
                "lleaves", option, functools.partial(_lleaves, block=trees), runs_on_device=False, compilers=("gcc",)
            )
    if not model.is_boosted:
        votes = {"": 32} if model.decisions is None else {", hard votes": 0, ", soft votes": 8}
        for method, dtype in (("inline", "float"), ("loadable", "int16_t")):
            for option, bits in votes.items():
                yield Peer("emlearn", method + option, functools.partial(_emlearn, method, dtype, bits))


def _sums(model: Model) -> int:
    return 1 if model.is_boosted and model.scores.shape[1] == 2 else model.scores.shape[1]


def _calls(model: Model) -> str:
    sums, outputs = _sums(model), model.scores.shape[1]
    finish = _COPY if not model.is_boosted or model.decisions is None else _SOFTMAX if sums > 1 else _LOGISTIC
    return _CALLS.format(finish=finish.format(sums), sums=sums, outputs=outputs, features=model.test.shape[1])


def _in_float(source: str) -> str:
    """Doubles would cost the peer time that canc does not spend."""
    return re.sub(r"\b\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)\b", r"\g<0>f", source).replace("double", "float")


def _m2cgen(model: Model, _: Path) -> str:
    import m2cgen

    estimator = copy.copy(model.estimator)
    if model.library == "xgboost":
        estimator.num_parallel_tree = 1  # it cannot read XGBoost's default of None
    source = _in_float(m2cgen.export_to_c(estimator))
    helpers, body = source.split("float score(" if model.decisions is None else "void score(")
    if model.decisions is None:
        return f"{helpers}static float score({body}\n#define raw(in, sums) (sums[0] = score((float *)in))\n"
    if model.is_boosted:
        helpers = "#include <string.h>\n#define sigmoid(x) (x)\n#define softmax(x, n, to) memcpy(to, x, 4 * n)\n"
        body = re.sub(r"softmax\((.*\}),", r"softmax((\1),", body)
        body = re.sub(r"memcpy\(output, \(float\[\]\)\{1\.0f - (\w+), .*", r"output[0] = \1;", body)
    helpers = helpers.replace("\nvoid ", "\nstatic inline void ")
    return f"{helpers}static void score({body}\n#define raw(in, sums) score((float *)in, sums)\n"


def _tl2cgen(model: Model, folder: Path, quantised: bool) -> str:
    import tl2cgen
    import treelite

    if model.library == "xgboost":
        trees = treelite.frontend.from_xgboost(model.estimator.get_booster())
    elif model.library == "lightgbm":
        trees = treelite.frontend.from_lightgbm(model.estimator.booster_)
    else:
        trees = treelite.sklearn.import_model(model.estimator)
    rows = tl2cgen.DMatrix(model.train.astype(np.float32 if model.library == "xgboost" else np.float64))
    tl2cgen.annotate_branch(trees, rows, folder / "branches.json", nthread=1)
    options = {"quantize": int(quantised), "annotate_in": str(folder / "branches.json")}
    units = sum(trees.get_tree_accessor(i).get_field("num_nodes")[0] for i in range(trees.num_tree)) // _NODES_A_UNIT
    tl2cgen.generate_c_code(trees, folder, options | {"parallel_comp": int(units) if units > 1 else 0})
    files = [folder / "header.h", *sorted(folder.glob("*.c"))]
    source = _in_float("".join(path.read_text("utf-8") for path in files).replace('#include "header.h"', ""))
    source = source.replace("void predict(", "static void predict(")
    features = model.test.shape[1]
    row = f"union Entry row[{features}]; memcpy(row, in, sizeof row);" if quantised else "void *row = (void *)in;"
    clear = f"for (int i = 0; i < {_sums(model)}; ++i) sums[i] = 0;"
    source = source.replace("void predict_unit", "__attribute__((noinline)) static void predict_unit")
    source = source.replace("float* result", "float* restrict result")
    return f"{source}\nstatic inline void raw(const float *in, float *sums) {{ {row} {clear} predict(row, 1, sums); }}"


def _emx(model: Model, folder: Path) -> str:
    graph = copy.deepcopy(model.onnx)
    for value in (*graph.graph.input, *graph.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    for attribute in graph.graph.node[0].attribute:
        if attribute.name == "post_transform":
            attribute.s = b"NONE"  # it has no softmax
    onnx.save(graph, folder / "model.onnx")
    command = [sys.executable, "-m", "emx_onnx_cgen", "compile", "model.onnx", "model.c", "--model-name", "peer"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    label = "" if model.decisions is None else "&(int64_t){0}, "
    source = re.sub(r"\n    const (\w+ \w+\[)", r"\n    static const \1", (folder / "model.c").read_text("utf-8"))
    # It leaves a forest's one score for two classes in the first column.
    spread = ", sums[1] = sums[0], sums[0] = 1 - sums[1]" if _sums(model) == 2 else ""
    return f"{source}\n#define raw(in, sums) (peer((const void *)in, {label}(void *)sums){spread})\n"


def _lleaves(model: Model, folder: Path, block: int) -> str:
    """Its own LLVM's assembly, inside the C."""
    from lleaves import compiler, llvm_binding

    model.estimator.booster_.save_model(folder / "model.txt")
    llvm_binding._initialize_llvm()
    module = compiler.compile_to_module(str(folder / "model.txt"), block, raw_score=True, use_fp64=False)
    assembly = llvm_binding._get_target_machine("small").emit_assembly(module)
    lines = (line for line in assembly.splitlines() if '"' not in line or ".section" in line)
    text = "\\n".join(lines).replace('"', '\\"').replace(".L", ".Llleaves")
    return (
        f'__asm__("{text}\\n.text");\nvoid forest_root(const float *, float *, int, int);\n'
        "#define RAW_ROWS(in, sums, n) "
        f"(__builtin_memset(sums, 0, 4 * n * {_sums(model)}), forest_root(in, sums, 0, n))\n"
        "#define raw(in, sums) RAW_ROWS(in, sums, 1)\n"
    )


def _emlearn(method: str, dtype: str, leaf_bits: int, model: Model, _: Path) -> str:
    import emlearn

    np.seterr(under="ignore")  # importing it makes numpy raise
    forest, features = copy.deepcopy(model.estimator), model.test.shape[1]
    row = _to_int16(forest, model) if dtype == "int16_t" else _to_strict_tests(forest)
    source = emlearn.convert(forest, method=method, dtype=dtype, leaf_bits=leaf_bits).save(name="peer")
    while included := re.search(r"#include <(eml_\w+\.h)>", source):
        header = Path(emlearn.includedir, included[1]).read_text("utf-8")
        source = source.replace(included[0], "\0", 1).replace(included[0], "").replace("\0", header)
    if model.decisions is None:
        scores = f"out[0] = peer_predict(row, {features});"
    else:
        scores = f"peer_predict_proba(row, {features}, out, {model.scores.shape[1]});"
    inlined = "\n#ifndef __OPTIMIZE_SIZE__\n__attribute__((flatten))\n#endif\n"
    return (
        f"{source}\n#define OWN_CALLS\n"
        f"{inlined}void model_predict(const float *in, float *out) {{ {row} {scores} }}\n"
        f"{inlined}int32_t model_classify(const float *in) {{ {row} return peer_predict(row, {features}); }}\n"
    )


def _to_strict_tests(forest: Any) -> str:
    """emlearn tests `<` where the library tests `<=`, and writes six decimals. Gives the C that names a row."""
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        tree.threshold[:] = np.nextafter(round_down(tree.threshold), np.float32(np.inf)).astype(np.float64) + 5e-7
    return "const float *row = in;"


def _to_int16(forest: Any, model: Model) -> str:
    """Scale the thresholds in place, and give the C that scales a row. Whole numbers that fit stay as they are."""
    rows = np.concatenate([model.train, model.test])
    largest = np.maximum(np.abs(rows).max(axis=0), 1)
    fits = (rows == np.round(rows)).all(axis=0) & (largest < _INT16_MAX)
    scales = np.where(fits, 1, (_INT16_MAX - 2) / largest)
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        scaled = tree.threshold * scales[np.maximum(tree.feature, 0)]
        tree.threshold[:] = np.floor(scaled) + 1
    table = "" if fits.all() else f"static const float scale[] = {{{', '.join(map(str, scales))}}};"
    value = "in[i]" if fits.all() else "in[i] * scale[i]"
    return f"{table} int16_t row[{len(scales)}]; for (int i = 0; i < {len(scales)}; ++i) row[i] = {value};"
