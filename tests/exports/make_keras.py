"""Writes the Keras exports that test_import_networks.py compiles. Needs keras, tensorflow and tf2onnx.

python tests/exports/make_keras.py FOLDER
"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers


def models():
    yield "mlp", (5,), [
        layers.Rescaling([1, 2, 3, 4, 0.5], [0.5, 1, 0, -1, 2]), layers.Dense(7, "relu"),
        layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(6, "gelu"), layers.LayerNormalization(),
        layers.Dense(3, "softmax"),
    ]  # fmt: skip
    normalization = layers.Normalization()
    normalization.adapt(np.arange(8.0).reshape(4, 2))
    yield "normalized", (2,), [normalization, layers.Dense(1)]
    yield "cnn", (8, 8, 2), [
        layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D(),
        layers.SeparableConv2D(3, 2, activation="relu"), layers.Flatten(), layers.Dense(1, "sigmoid"),
    ]  # fmt: skip
    yield "cnn1d", (9, 3), [
        layers.Conv1D(4, 3, padding="causal", activation="relu"), layers.MaxPooling1D(),
        layers.Conv1D(4, 2, activation="relu"), layers.GlobalAveragePooling1D(), layers.Dense(2),
    ]  # fmt: skip
    yield "autoencoder", (8, 8, 1), [
        layers.Conv2D(3, 3, 4, "same", activation="relu"), layers.Conv2DTranspose(2, 3, 2, "same", activation="relu"),
        layers.UpSampling2D(), layers.Conv2D(1, 3, padding="same"),
    ]  # fmt: skip
    yield "lstm", (5, 3), [layers.LSTM(4, return_sequences=True), layers.LSTM(3), layers.Dense(2)]
    yield "gru", (5, 3), [layers.Bidirectional(layers.GRU(4)), layers.Dense(2)]
    yield "rnn", (5, 3), [layers.SimpleRNN(4), layers.Dense(2)]
    yield "unrolled", (3, 3), [layers.LSTM(4, unroll=True), layers.Dense(2)]
    yield "sequences", (5, 3), [
        layers.GRU(4, reset_after=False), layers.RepeatVector(5),
        layers.Bidirectional(layers.LSTM(2, activation="relu", return_sequences=True)),
        layers.TimeDistributed(layers.Dense(3)),
    ]  # fmt: skip


def main(folder):
    keras.utils.set_random_seed(0)
    random, expected = np.random.default_rng(0), {}
    for name, shape, stack in models():
        model = keras.Sequential([keras.Input(shape), *stack])
        for weight in model.weights:  # biases start at zero, and would be left out
            weight.assign(weight + random.uniform(0, 0.2, weight.shape))
        rows = random.normal(size=(4, *shape)).astype(np.float32)
        expected |= {f"{name}.input": rows, f"{name}.output": np.reshape(model(rows), (4, -1))}
        model.export(folder / f"keras-{name}.onnx", format="onnx")
    np.savez_compressed(folder / "keras.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
