"""What `canc compile` says about a file that it cannot take."""

from __future__ import annotations

import contextlib
import json
import pickle
import re
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import pytest
import xgboost
from onnx import TensorProto, helper
from sklearn.linear_model import Ridge

from canc.importing import classical
from canc.importing.files import import_model
from canc.importing.support import REWRITTEN
from canc.lower.graphs.operators import TENSOR_OPERATORS, TREE_OPERATORS, is_tree
from canc.lower.graphs.reading import read_graph
from canc.lower.graphs.tree_reading import read_ensemble
from canc_runtime.errors import ModelError
from tests.onnx_models import Builder, mlp, reference

EXPORTS = Path(__file__).parent / "exports"
DAMAGED_FILES = 60
ROWS = np.random.default_rng(0).normal(size=(60, 3))


def refusal(source: object) -> str:
    with pytest.raises(ModelError) as error:
        import_model(source)
    return str(error.value)


def with_function(model: onnx.ModelProto, name: str, *nodes: onnx.NodeProto) -> onnx.ModelProto:
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.functions.append(helper.make_function("own", name, ["a"], ["b"], nodes, model.opset_import))
    return model


def test_every_operator_is_named_with_advice_wherever_it_is() -> None:
    def branch(operator: str) -> onnx.GraphProto:
        return helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "", [], [onnx.ValueInfoProto(name="y")])

    b = Builder([1, "length"])
    value = b.node("If", b.constant(True, bool), then_branch=branch("Sin"), else_branch=branch("RandomNormalLike"))
    model = b.model(b.node("Sin", b.node("Block", value, domain="own")), [1])
    message = refusal(with_function(model, "Block", helper.make_node("Cosh", ["a"], ["b"])))
    assert "unsupported operators Cosh, Sin (2 nodes) (docs/importing.md lists" in message
    assert "RandomNormalLike (export it in evaluation mode" in message
    assert "axis 1 of input 'x' is dynamic" in message


def test_what_would_never_end_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    b = Builder([1])
    call = helper.make_node("Again", ["a"], ["b"], domain="own")
    assert "over 100,000 nodes" in refusal(
        with_function(b.model(b.node("Again", "x", domain="own"), [1]), "Again", call)
    )

    b = Builder([1])
    ports = [onnx.ValueInfoProto(name=name) for name in ("step", "goes on", "state")]
    loop = b.node("Loop", "", "", "x", body=helper.make_graph([], "", ports, ports[1:]))
    monkeypatch.setattr("canc.importing.rewriter.MOST_NODES", 1000)
    assert "once its loops are written out" in refusal(b.model(loop, [1]))

    b = Builder([1])
    huge = b.node("ConstantOfShape", b.integers(1 << 20, 1 << 20))
    assert "the limit is 2^28" in refusal(b.model(b.node("Add", "x", huge), [1]))


def test_a_branch_that_depends_on_the_input_is_refused() -> None:
    b, branch = Builder([1]), helper.make_graph([], "", [], [onnx.ValueInfoProto(name="x")])
    value = b.node("If", b.node("Cast", "x", to=TensorProto.BOOL), then_branch=branch, else_branch=branch)
    assert "which branch its If takes is not known" in refusal(b.model(value, [1]))


@pytest.mark.parametrize(
    ("name", "contents", "advice"),
    [
        ("model.joblib", b"x", "skl2onnx.to_onnx"),
        ("model.onnx", pickle.dumps(Ridge()), "save_model"),
        ("model.pt", b"PK\x03\x04", "torch.onnx.export"),
        ("model.h5", b"\x89HDF", 'format="onnx"'),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.onnx", b"", "is empty"),
        ("dump.json", b'[{"nodeid": 0}]', 'save_model("model.json")'),
        ("model.json", b"[" * 100_000, "not a readable XGBoost model"),
        ("model.ubj", b"{i\x01a[$d#L\x7f\xff\xff\xff\xff\xff\xff\xff", "cut short"),
        ("model.txt", b"tree\nversion=v4\n", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_get_the_line_that_exports_them(tmp_path: Path, name: str, contents: bytes, advice: str) -> None:
    (tmp_path / name).write_bytes(contents)
    assert advice in refusal(tmp_path / name)


def test_objects_that_are_no_fitted_trees() -> None:
    assert "skl2onnx.to_onnx" in refusal(Ridge())
    assert "fit it first" in refusal(xgboost.XGBClassifier())
    assert "fit it first" in refusal(lightgbm.LGBMClassifier())
    assert "give a path" in refusal(3)


def test_weights_in_a_file_beside_the_model(tmp_path: Path) -> None:
    path, rows = tmp_path / "inner/model.onnx", ROWS[:2, None].astype(np.float32)
    path.parent.mkdir()
    onnx.save(mlp([3, 400, 2]), path, save_as_external_data=True, location="model.onnx.data")
    np.testing.assert_allclose(reference(import_model(path).model, rows), reference(mlp([3, 400, 2]), rows), atol=1e-6)

    (tmp_path / "inner/model.onnx.data").rename(tmp_path / "el.onnx.data")
    assert "model.onnx.data" in refusal(path)
    path.write_bytes(path.read_bytes().replace(b"model.onnx.data", b"../el.onnx.data"))
    assert "outside" in refusal(path)


def test_a_tree_with_a_cycle_is_refused(tmp_path: Path) -> None:
    saved = json.loads(xgboost.XGBRegressor(n_estimators=1).fit(ROWS, ROWS[:, 0]).get_booster().save_raw("json"))
    saved["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ModelError, match="cycle"):
        read_ensemble(import_model(tmp_path / "model.json").model.graph.node[0])


@pytest.mark.parametrize("kind", ["json", "ubj", "txt", "script-gru", "keras-rnn", "dynamo-autoencoder"])
def test_damage_never_gives_another_kind_of_error(tmp_path: Path, kind: str) -> None:
    if kind == "txt":
        data = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(ROWS, ROWS[:, 0]).booster_.model_to_string()
        data = data.partition("feature_importances")[0].encode()
    elif kind in ("json", "ubj"):
        data = xgboost.XGBClassifier(n_estimators=1).fit(ROWS, ROWS[:, 0] > 0).get_booster().save_raw(kind)
    else:
        data = (EXPORTS / f"{kind}.onnx").read_bytes()
    random, path, taken = np.random.default_rng(0), tmp_path / "model", 0
    for _ in range(DAMAGED_FILES):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(len(data))] = random.choice([random.integers(256), random.choice(damaged)])
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(ModelError):
            for node in filter(is_tree, read_graph(import_model(path).model).nodes):
                read_ensemble(node)
            taken += 1
    assert 0 < taken < DAMAGED_FILES


def test_the_manual_lists_the_operators_that_compile() -> None:
    table = (Path(__file__).parents[1] / "docs/importing.md").read_text().split("## Operators")[1].split("\n\n")[1]
    listed = {name for row in table.splitlines()[2:] for name in re.findall(r"\b[A-Z]\w+", row.split("|")[2])}
    assert listed == {*TENSOR_OPERATORS, *TREE_OPERATORS, *REWRITTEN, *classical.RULES, "Upsample"}
