"""Writes the PyTorch exports that test_import_networks.py compiles. Needs torch and onnxscript.

python tests/exports/make_torch.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, kind, **settings):
        super().__init__()
        self.rnn = kind(3, 4, batch_first=True, **settings)
        self.head = nn.Linear(4 * (1 + self.rnn.bidirectional), 2)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


class SequenceAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.LSTM(3, 4, 2, batch_first=True), nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        code = self.encoder(x)[1][0][-1]
        rebuilt = self.decoder(code.unsqueeze(1).repeat(1, x.size(1), 1))[0]
        return rebuilt, (rebuilt - x).pow(2).mean(dim=(1, 2))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(3, 4, 3, padding="same"), nn.Linear(24, 3)

    def forward(self, x):
        hidden = self.conv(x.permute(0, 2, 1)).relu()
        logits = self.head(hidden.view(hidden.size(0), -1))
        return logits.softmax(1), logits.argmax(1), hidden.mean(2, keepdim=True).squeeze(-1).norm(dim=1)


def models():
    yield "mlp", (5,), nn.Sequential(
        nn.Linear(5, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Dropout(), nn.Linear(7, 6), nn.ReLU(), nn.BatchNorm1d(6),
        nn.Linear(6, 3), nn.LogSoftmax(1),
    )  # fmt: skip
    yield "activations", (5,), nn.Sequential(
        nn.Linear(5, 6), nn.LayerNorm(6), nn.GELU(), nn.SiLU(), nn.Linear(6, 6), nn.GELU("tanh"), nn.SELU(),
        nn.Mish(), nn.Softsign(), nn.CELU(), nn.ReLU6(), nn.PReLU(), nn.Softplus(),
    )  # fmt: skip
    yield "cnn", (2, 8, 8), nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
        nn.AdaptiveAvgPool2d(2), nn.ZeroPad2d(1), nn.Conv2d(4, 4, 3, groups=4), nn.Hardswish(), nn.Flatten(),
        nn.Linear(16, 3),
    )  # fmt: skip
    yield "cnn1d", (3, 9), nn.Sequential(
        nn.Conv1d(3, 4, 3), nn.ReLU(), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Conv1d(4, 4, 2), nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 2),
    )  # fmt: skip
    yield "autoencoder", (1, 8, 8), nn.Sequential(
        nn.Conv2d(1, 3, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.ConvTranspose2d(3, 2, 3, 2, 1, 1), nn.ReLU(),
        nn.Upsample(scale_factor=2), nn.Conv2d(2, 1, 3, padding=1), nn.Sigmoid(),
    )  # fmt: skip
    yield "lstm", (5, 3), Recurrent(nn.LSTM, num_layers=2)
    yield "gru", (5, 3), Recurrent(nn.GRU, bidirectional=True)
    yield "rnn", (5, 3), Recurrent(nn.RNN)
    yield "sequences", (5, 3), SequenceAutoencoder()
    yield "heads", (6, 3), Heads()


def without_traces(path):
    """The dynamo exporter records where each node's source file lies."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    for value in (model.graph, *model.graph.value_info, *model.graph.initializer):
        value.ClearField("metadata_props")
    path.write_bytes(model.SerializeToString())


def main(folder):
    torch.manual_seed(0)
    expected = {}
    for name, shape, model in models():
        model(torch.randn(8, *shape) * 3 + 1)  # moves the batch norms' statistics
        model.eval()
        rows = torch.randn(4, *shape)
        results = model(rows)
        results = results if isinstance(results, tuple) else [results]
        flat = torch.cat([result.detach().float().reshape(4, -1) for result in results], 1)
        expected |= {f"{name}.input": rows.numpy(), f"{name}.output": flat.numpy()}
        dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(model, (rows[:1],), folder / f"script-{name}.onnx", dynamo=False, **dynamic)
        batched = {"args": (rows,), "dynamic_shapes": [{0: "batch"}]} if name in ("cnn", "heads") else {}
        torch.onnx.export(model, f=folder / f"dynamo-{name}.onnx", **({"args": (rows[:1],)} | batched))
        without_traces(folder / f"dynamo-{name}.onnx")
    np.savez_compressed(folder / "torch.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
