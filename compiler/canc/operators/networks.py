"""The operators that train a network of layers."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from canc.language.arguments import Mistake, Share
from canc.language.operator import Learner, Operator, Predictor, Transform
from canc.language.types import Features, Scores, Values
from canc.operators.balancing import Balance
from canc.operators.generators import Augment
from canc.operators.layers import Activation, BatchNorm, Count, Dense, Layer, Layers, Shape, Stack, size_of
from canc.operators.noise import Dropout
from canc.operators.transforms import Impute, Standardize

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from canc.export.graph import Graph
    from canc.train.descent import Rows
    from canc.train.examples import Examples, Session
    from canc.train.network import Network, RowLoss

Epochs = Annotated[int, Field(ge=1, le=10_000)]
Batch = Annotated[int, Field(ge=1, le=1 << 20)]
LearningRate = Annotated[float, Field(gt=0)]
MostRows = Annotated[int, Field(ge=1)] | None

_LEAST_CLASS_SHARE = 1e-6


class Trained(Operator):
    """Layers, and how they are trained."""

    layers: Layers = Field(description="the hidden layers, in order")
    epochs: Epochs = Field(default=20, description="the most passes over the rows")
    batch: Batch = Field(default=256, description="rows in a step")
    learning_rate: LearningRate = Field(
        default=0.003, description="Adam's first rate, which falls along a cosine to a twentieth"
    )
    patience: Annotated[int, Field(ge=1)] = Field(4, description="epochs without a better validation loss to stop at")
    most_rows: MostRows = Field(None, description="how many rows an epoch draws; all unless it is given")
    initial_bias: float = Field(default=0.0, description="where the biases start")

    def train(
        self, layers: list[Layer], loss: RowLoss, train: Rows, validation: Rows, session: Session, start: Any = 0.0
    ) -> Network:
        """`start` is added to the outputs' first biases."""
        from canc.train.network import Network

        network = Network.untrained(Stack(layers=layers), train.arrays[0].shape[1:], session.seed, self.initial_bias)
        return network.rescaled(1.0, start).trained(loss, train, validation, self, session)


class NetworkLearner(Trained, Learner):
    @property
    def body(self) -> Stack:
        """The layers ahead of the output. One that gives its input back needs the axes to the end."""
        return Stack(layers=self.layers).settled(self.learns == "normal")[0]

    def result(self, input: Features) -> Scores | Values:
        self.body.output(input.shape)
        return super().result(input)

    def layer_types(self, input: Features) -> list[Features]:
        shapes = accumulate(self.body.layers, lambda shape, layer: layer.output(shape), initial=input.shape)
        return [Features(shape) for shape in shapes][1:]

    def preparation(self, input: Features) -> list[Transform]:
        return [*([Impute()] if input.missing else []), *([] if input.scaled else [Standardize()])]


def _rows(examples: Examples, *targets: NDArray[Any]) -> Rows:
    from canc.train.descent import Rows

    return Rows((examples.rows, *targets), examples.weights)


class Classify(NetworkLearner):
    """A network of these layers, then one output for each class and a softmax. Trained with Adam."""

    keyword: ClassVar = "classify"
    augment: Augment = []
    balance: Balance = []

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        import numpy as np
        from optax import softmax_cross_entropy_with_integer_labels as cross_entropy
        from scipy.special import softmax

        totals = np.bincount(train.labels, train.weights, len(train.classes))
        shares = np.maximum(totals / totals.sum(), _LEAST_CLASS_SHARE).astype(np.float32)
        if len(np.unique(validation.labels)) < 2:  # one class would favour a network that has learned no other
            validation = replace(train, rows=train.rows[:0], labels=train.labels[:0], weights=None)
        elif self.balance:  # or stopping early would pick the epoch that balancing had changed least
            weights = shares[validation.labels] / np.bincount(validation.labels)[validation.labels]
            validation = replace(validation, weights=weights.astype(np.float32))
        layers = [*self.body.layers, Dense.of(len(train.classes))]
        rows = _rows(train, train.labels), _rows(validation, validation.labels)
        # A network that has to learn uneven class shares does it by saturating its hidden units, and can stay so.
        network = self.train(layers, cross_entropy, *rows, session, start=np.log(shares))
        network.export(graph).then("Softmax")
        return lambda rows: softmax(network(rows), axis=1)


class Regress(NetworkLearner):
    """A network of these layers, then one output, trained with Adam on the squared error."""

    keyword: ClassVar = "regress"
    learns: ClassVar = "values"

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from canc.train.network import squared_error

        mean, spread = float(train.labels.mean(dtype=float)), float(train.labels.std(dtype=float)) or 1.0
        rows, held_out = (_rows(part, (part.labels - mean) / spread) for part in (train, validation))
        network = self.train([*self.body.layers, Dense.of(1)], squared_error, rows, held_out, session)
        network = network.rescaled(spread, mean)
        network.export(graph)
        return network


class Reconstruct(NetworkLearner):
    """Learns to give its input back from normal rows alone, and scores a row by how badly it does."""

    keyword: ClassVar = "reconstruct"
    learns: ClassVar = "normal"
    normal: Annotated[Share, Field(gt=0)] = Field(0.99, description="the share of normal rows that score below 0.5")
    error: Literal["mean", "worst", "relative"] = Field(
        "mean", description="the mean error of all values, or the largest of a channel, absolute or relative"
    )

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from canc.train.network import absolute_error, fitted_output, squared_error
        from canc.train.reconstruction import ErrorScore

        shape = train.rows.shape[1:]
        layers = [*self.body.layers, _head_that_restores(shape, fitted_output(self.body, shape))]
        loss = absolute_error if self.error == "relative" else squared_error
        network = self.train(layers, loss, _rows(train), _rows(validation), session)
        held_out = validation if len(validation.rows) else train
        score = ErrorScore.calibrated(network, self.error, train.rows, held_out.rows, self.normal)
        score.export(graph)
        return score


def _head_that_restores(shape: Shape, inner: Shape) -> Dense:
    """One set of weights for each step or place, if the layers have kept those, and else one for the whole input."""
    kept = inner[:-1] == shape[: len(inner) - 1]
    return Dense.of(size_of(shape[len(inner) - 1 :] if kept else shape) or 0, keep_axes=kept)


class Autoencoder(Trained, Transform):
    """Squeezes each row into `code` values. It trains with a decoder that mirrors its layers, and then drops that."""

    keyword: ClassVar = "autoencoder"
    code: Count = Field(default=9, description="how many values it gives")
    epochs: Epochs = 5
    batch: Batch = 200
    learning_rate: LearningRate = 0.001
    most_rows: MostRows = Field(200_000, description="how many rows an epoch draws")

    def result(self, input: Features) -> Features:
        if len(input.shape) != 1:
            raise Mistake(f"`autoencoder` takes one row, and here it gets {input}", "put it ahead of `window`")
        if input.missing or not input.scaled:
            needed = "impute()" if input.missing else "minmax()"
            raise Mistake(
                f"`autoencoder` takes whole, scaled rows, and here it gets {input}", f"put `{needed}` in front"
            )
        for layer in self.layers:
            if not isinstance(layer, Dense | Activation | BatchNorm | Dropout):
                hint = "use `dense`, activations, `batch_norm` and `dropout`"
                raise Mistake(f"`autoencoder` cannot mirror `{layer.keyword}`", hint)
        return replace(input, shape=(self.code,))

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> None:
        import numpy as np

        from canc.train.descent import Rows
        from canc.train.network import LEAST_SPREAD, squared_error

        stages: list[list[Layer]] = [[]]  # each dense layer, with those that follow it
        for layer in self.layers:
            if isinstance(layer, Dense):
                stages.append([])
            stages[-1].append(layer)
        encoder = [*self.layers, Dense.of(self.code)]
        decoder = [*(layer for stage in stages[:0:-1] for layer in stage), Dense.of(train.rows.shape[1])]
        random = np.random.default_rng(session.seed)
        rows, held_out = Rows((train.rows,)).sample(self.most_rows, random), Rows((validation.rows,))
        held_out = held_out.sample(1 + len(rows) // 10, random)
        network = self.train([*encoder, *decoder], squared_error, rows, held_out, session).first(len(encoder))
        codes = network(rows.arrays[0])
        mean, spread = codes.mean(axis=0, dtype=float), codes.std(axis=0, dtype=float)
        spread[spread < LEAST_SPREAD] = 1
        network.rescaled(1 / spread, -mean / spread).export(graph)
