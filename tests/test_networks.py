"""Layers and the learners that train them, against onnxruntime, flax's own layers and arithmetic done by hand."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from flax import linen

import canc
from canc.export.graph import PARAMETERS_KEY, Graph
from canc.language.binding import Binder
from canc.language.operator import Scope
from canc.lower.model import lower_model
from canc.train.examples import Examples, Session
from canc.train.network import Network
from canc_runtime.errors import ModelError
from canc_targets.target import find_target
from canspec.parser import parse
from tests.compiled import CompiledModel


def operator(text):
    document, diagnostics = parse(f"detector a = {text}")
    (declaration,) = document.items
    return Binder(Scope(None), diagnostics).operator(declaration.value)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def run(model, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"features": rows})[0]


def random_network(layers, shape, learner="classify"):
    """With every bias and statistic moved off its first value, which would hide mistakes."""
    network = Network.untrained(operator(f"{learner}({layers})").body, shape, 0)
    random = np.random.default_rng(1)
    shaken = jax.tree.map(lambda leaf: np.float32(leaf + random.uniform(-0.2, 0.2, leaf.shape)), network.variables)
    return replace(network, variables=shaken)


class Fitted:
    def __init__(self, text, train, validation=None, seed=0):
        self.lines, graph = [], Graph(train.rows.shape[1:])
        self.predict = operator(text).fit(train, validation or train, graph, Session(seed, self.lines.append))
        self.model = graph.model([None])
        self.parameters = json.loads({entry.key: entry.value for entry in self.model.metadata_props}[PARAMETERS_KEY])

    def __call__(self, rows):
        outputs = run(self.model, rows)
        if self.predict:
            np.testing.assert_allclose(outputs, self.predict(rows), rtol=1e-4, atol=1e-5)
        return outputs


def classes(rows, labels):
    return Examples(rows, labels.astype(np.int32), ["normal", "attack"])


def normal(rows):
    return Examples(rows, np.zeros(len(rows), np.int32), ["normal", "anomaly"])


@pytest.mark.parametrize(
    ("layers", "shape", "output"),
    [
        ("[dense(5), batch_norm, swish, dropout(0.5), dense(3), sigmoid]", (7,), (3,)),
        ("[conv2d(4, 3), relu, average_pool(2), dense(6), tanh]", (7, 9), (6,)),
        ("[conv2d(3, [2, 4], [1, 3], valid), batch_norm, max_pool([2, 1]), flatten]", (6, 11, 2), (18,)),
        ("[conv1d(5, 4), batch_norm, relu, max_pool(2), lstm(3)]", (9, 4), (3,)),
        ("[conv2d(3, [3, 4], [1, 4]), conv2d(2, 2, 2, valid)]", (5, 10, 2), (2, 1, 2)),
        ("[conv1d(2, 3, stride = 2), dense(4), global_pool(max)]", (8,), (4,)),
        ("[dense(4), lstm(3), dense(5), gru(2), conv1d(3, 2, padding = valid)]", (6, 5), (5, 3)),
        ("[gru(3, keep_axes = true), dense(8), reshape([2, 2, 2])]", (4, 2), (2, 2, 2)),
        ("[residual([conv1d(3, 3), relu, lstm(3)]), squeeze_excite(1), attention(2), global_pool]", (5, 3), (3,)),
        ("[conv2d(4, 2, 2), residual([conv2d(4, 3), squeeze_excite(2)]), attention]", (5, 6), (3, 3, 4)),
        ("[mbconv(2, expand = 1), mbconv(3, 3, 2, expand = 2)]", (5, 4, 2), (3, 2, 3)),
    ],
)
def test_exported_layers_give_what_was_trained(layers, shape, output):
    network, graph, rows = random_network(layers, shape), Graph(shape), noise(5, *shape)
    network.export(graph).plain()
    model = graph.model(output)
    onnx.checker.check_model(model, full_check=True)
    assert network.stack.output(shape) == output
    np.testing.assert_allclose(run(model, rows), network(rows), rtol=1e-4, atol=1e-5)
    chained = [(a.op_type, b.op_type) for a, b in pairwise(model.graph.node) if a.output[0] in b.input]
    assert ("Transpose", "Transpose") not in chained


@pytest.mark.parametrize("target", ["x86-64", "cortex-m7"])
def test_compiled_layers_give_what_was_trained(target):
    layers = """[conv2d(3, 2), batch_norm, mbconv(3, expand = 1), attention(2), average_pool(2), reshape([6, 3]),
                 residual([gru(3)]), max_pool(2), lstm(4)]"""
    network, graph, rows = random_network(layers, (4, 6)), Graph((4, 6)), noise(5, 4, 6)
    network.export(graph)
    compiled = CompiledModel(lower_model(graph.model([4]), "net", find_target(target)), target)
    np.testing.assert_allclose(compiled.run(rows), network(rows), rtol=1e-4, atol=1e-5)


def test_lstm_and_gru_are_flax_s_cells():
    rows = noise(3, 6, 4)

    def compare(network, cell, parameters):
        expected = jax.jit(linen.RNN(cell).apply)({"params": {"cell": parameters}}, rows)
        np.testing.assert_allclose(network(rows), expected, atol=1e-5)

    def gates(weights, names):
        parts = (np.split(weights[name], len(names), -1) for name in ("kernel", "recurrent", "bias"))
        return zip(names, *parts, strict=True)

    lstm, parameters = random_network("lstm(5)", (6, 4), "reconstruct"), {}
    for name, kernel, recurrent, bias in gates(lstm.weights["0"], "iofg"):
        parameters |= {f"i{name}": {"kernel": kernel}, f"h{name}": {"kernel": recurrent, "bias": bias + (name == "f")}}
    compare(lstm, linen.LSTMCell(5), parameters)

    gru, parameters = random_network("gru(5)", (6, 4), "reconstruct"), {}
    for name, kernel, recurrent, bias in gates(gru.weights["0"], "zrn"):
        parameters |= {f"i{name}": {"kernel": kernel, "bias": bias}, f"h{name}": {"kernel": recurrent}}
    parameters["hn"]["bias"] = gru.weights["0"]["state_bias"]
    compare(gru, linen.GRUCell(5), parameters)


def waves(count, seed):
    phases = np.random.default_rng(seed).uniform(0, 7, (count, 1, 1))
    return np.float32(0.5 + np.sin(phases + np.arange(24)[:, None] / 5 + np.arange(20)) / 2)


def test_the_lstm_autoencoder_has_6272_parameters_and_scores_half_at_its_quantile():
    held_out = waves(200, 1)
    text = "reconstruct([dense(20), lstm(18), lstm(18)], epochs = 3, batch = 16, learning_rate = 0.01, normal = 90%)"
    fitted = Fitted(text, normal(waves(400, 0)), normal(held_out))
    assert fitted.parameters == {"dense_1": 420, "lstm_1": 2808, "lstm_2": 2664, "dense_2": 380}
    assert sum(fitted.parameters.values()) == 6272
    assert [node.op_type for node in fitted.model.graph.node].count("LSTM") == 2
    assert (fitted(held_out)[:, 1] < 0.5).sum() == 180
    held_out[:, 8:, :6] = held_out[:, 8:9, :6]
    scores = fitted(held_out)
    assert (scores[:, 1] > 0.5).mean() > 0.9
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-6)


def test_the_worst_channel_shows_a_fault_that_noisy_ones_hide_from_the_mean():
    rows = noise(900, 4, 6) * np.float32([1, 1, 1, 1, 1, 0.02])
    faulty = rows[800:] + np.float32([0, 0, 0, 0, 0, 1])
    caught = {}
    for error in ("mean", "worst"):
        text = f"reconstruct([flatten, dense(2)], batch = 32, learning_rate = 0.02, error = {error})"
        caught[error] = (Fitted(text, normal(rows[:500]), normal(rows[500:800]))(faulty)[:, 1] > 0.5).mean()
    assert caught["mean"] < 0.5 < 0.95 < caught["worst"]


@pytest.mark.parametrize("error", ["mean", "relative"])
def test_an_image_is_reconstructed_place_by_place(error):
    rows = noise(64, 5, 6)
    text = f"reconstruct([conv2d(2, 1)], epochs = 1, initial_bias = 0.1, learning_rate = 1e-9, error = {error})"
    fitted = Fitted(text, normal(rows))
    assert fitted.parameters == {"conv2d_1": 4, "dense_1": 3}
    assert (fitted(rows)[:, 1] < 0.5).sum() == 63
    (bias,) = (node.input[2] for node in fitted.model.graph.node if node.op_type == "Conv")
    (values,) = (onnx.numpy_helper.to_array(array) for array in fitted.model.graph.initializer if array.name == bias)
    np.testing.assert_allclose(values, 0.1, atol=1e-6)


def test_the_battery_network_has_8961_parameters_and_predicts_in_the_target_s_units():
    rows = noise(600, 20, 4) / 4 + noise(600, 1, 4, seed=1)
    values = 5000 + 100 * rows[:, :, 0].mean(axis=1)
    text = "regress([conv1d(32, 4), batch_norm, relu, max_pool(2), lstm(32)], epochs = 6, batch = 25)"
    fitted = Fitted(text, Examples(rows[:500], values[:500], []))
    assert sum(fitted.parameters.values()) == 8961
    assert np.abs(fitted(rows[500:])[:, 0] - values[500:]).mean() < 20  # guessing the mean is off by 80


def test_weights_move_the_decision():
    rows, labels = np.float32([[0], [0], [1], [1]] * 100), np.arange(400) % 2
    weighted = replace(classes(rows, labels), weights=np.float32([1, 3, 3, 1] * 100))
    fitted = Fitted("classify([], epochs = 150, batch = 400, learning_rate = 0.1, patience = 150)", weighted)
    assert fitted(rows[1:3])[:, 1] == pytest.approx([0.75, 0.25], abs=0.02)


def test_a_classifier_starts_from_the_shares_of_its_classes():
    examples = classes(np.zeros((100, 2), np.float32), np.arange(100) < 3)
    fitted = Fitted("classify([], epochs = 1, learning_rate = 1e-9)", examples)
    assert fitted(examples.rows[:1])[0] == pytest.approx([0.97, 0.03], abs=1e-4)


def test_training_stops_early_and_keeps_the_best_epoch():
    rows = noise(200, 3)
    opposite = classes(rows, rows[:, 0] < 0)
    fitted = Fitted(
        "classify([], batch = 20, learning_rate = 0.05, patience = 2)", classes(rows, rows[:, 0] > 0), opposite
    )
    losses = [float(loss) for loss in re.findall(r"validation loss ([\d.]+)", "\n".join(fitted.lines))]
    assert len(losses) == 3
    assert "weights of epoch 1" in fitted.lines[-1]
    assert -np.log(fitted(rows)[np.arange(200), opposite.labels]).mean() == pytest.approx(losses[0], abs=1e-4)


def test_the_seed_decides_the_model():
    rows = noise(100, 3)
    text = "classify([dense(4), dropout(0.3)], epochs = 1, batch = 10, most_rows = 50)"
    first, again, other = (Fitted(text, classes(rows, rows[:, 0] > 0), seed=seed).model for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        (
            "regress([dense(8), relu], batch = 8, learning_rate = 1e3)",
            noise(64, 3),
            "diverged in epoch 1.*learning_rate",
        ),
        ("regress([dense(8), relu], batch = 8, learning_rate = 1e30)", noise(64, 3), "diverged in epoch 1.*(nan|inf)"),
        ("regress([])", np.full((64, 3), np.inf, np.float32), "infinite values"),
        ("regress([max_pool(9)])", noise(64, 8, 3), "at least 9 steps"),
        ("regress([conv2d(8192, 1), tanh, global_pool])", noise(64, 256, 256), "at most 8; lower `batch`"),
        ("regress([dense(8192), dense(8192)])", noise(64, 3), "at most 33,554,432"),
    ],
)
def test_training_that_cannot_work_says_why(text, rows, message):
    with pytest.raises(ModelError, match=message):
        Fitted(text, Examples(rows, noise(64), []))


def test_an_autoencoder_keeps_its_encoder_and_its_codes_tell_ids_apart():
    random = np.random.default_rng(0)
    ids = np.float32(random.choice(2048, 40, replace=False)[:, None] >> np.arange(11) & 1)
    rows = ids[random.integers(40, size=150_000)]
    fitted = Fitted("autoencoder([dense(17), sigmoid], code = 9)", normal(rows))
    assert fitted.parameters == {"dense_1": 12 * 17, "sigmoid_1": 0, "dense_2": 18 * 9}
    codes = fitted(rows)
    np.testing.assert_allclose([codes.mean(axis=0), codes.std(axis=0)], [[0] * 9, [1] * 9], atol=1e-3)
    assert min(np.linalg.norm(a - b) for n, a in enumerate(fitted(ids)) for b in fitted(ids)[:n]) > 0.3
    first, *_, last = (float(line.split()[-1]) for line in fitted.lines)
    assert last < first / 2


@pytest.mark.parametrize(
    ("steps", "cause", "suggestion"),
    [
        ("classify([lstm(4)])", "`lstm` takes a sequence of rows, and here it gets features[11]", "window"),
        ("classify([conv2d(4, 3)])", "`conv2d` takes an image", "grid()"),
        ("window(4) |> classify([conv2d(4, 3), conv1d(4, 3)])", "`conv1d` takes a sequence", "conv2d"),
        ("window(4) |> classify([conv1d(4, [3, 3])])", "along one axis", "one number"),
        ("window(4) |> classify([conv1d(4, 5, padding = valid)])", "at least 5 steps", "padding = same"),
        ("window(4) |> classify([conv2d(2, 3), max_pool(3), max_pool(2)])", "2 by 2 values", "smaller pool"),
        ("window(4) |> classify([flatten, global_pool])", "a sequence or an image", "flattens"),
        ("window(4) |> classify([reshape([5, 9])])", "takes 45 values", "product is 44"),
        ("window(4) |> classify([residual([conv1d(8, 3)])])", "features[4, 11], to", "as many filters"),
        ("window(4) |> classify([mbconv(8)])", "takes an image", "conv2d"),
        ("window(200) |> classify([conv2d(2, 1), attention])", "at most 1024 places", "pool"),
        ("window(4) |> autoencoder([]) |> forest()", "takes one row", "ahead of `window`"),
        ("autoencoder([lstm(3)]) |> forest()", "cannot mirror `lstm`", "dense"),
    ],
)
def test_check_refuses_a_layer_that_does_not_fit_its_input(write_spec, steps, cause, suggestion):
    with pytest.raises(canc.SpecError) as error:
        canc.check(write_spec(f"data {{ train = simulate(10 s) }}\ndetector a = bits(id, id_bits = 11) |> {steps}"))
    (mistake,) = error.value.diagnostics
    assert cause in mistake.cause
    assert suggestion in mistake.suggestion
