"""Neural networks and their layers."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from canc.language.arguments import OneOrMany, Share
from canc.language.operator import Learner, Operator, Predictor, Transform, nested
from canc.language.types import Features
from canc.operators.generators import Generators
from canc.operators.transforms import Impute, Standardize

if TYPE_CHECKING:
    from jax import Array

    from canc.export.graph import Graph
    from canc.train.examples import Examples, Session


class Layer(Operator):
    @abstractmethod
    def apply(self, x: Array, name: str, training: bool) -> Array:
        """Run inside a flax module. Parameters go under `name`."""

    @abstractmethod
    def export(self, parameters: Any, graph: Graph) -> None: ...


class Dense(Layer):
    """A fully connected layer."""

    keyword: ClassVar = "dense"
    units: Annotated[int, Field(ge=1, le=8192)]

    def apply(self, x: Array, name: str, training: bool) -> Array:
        from flax import linen

        return linen.Dense(self.units, name=name)(x)

    def export(self, parameters: Any, graph: Graph) -> None:
        graph.add("Gemm", graph.value, parameters["kernel"], parameters["bias"])


class Activation(Layer):
    """Its keyword is also its name in jax.nn and, capitalised, in ONNX."""

    def apply(self, x: Array, name: str, training: bool) -> Array:
        import jax

        return getattr(jax.nn, self.keyword)(x)

    def export(self, parameters: Any, graph: Graph) -> None:
        graph.add(self.keyword.capitalize(), graph.value)


class Relu(Activation):
    """max(x, 0)."""

    keyword: ClassVar = "relu"


class Tanh(Activation):
    """The hyperbolic tangent."""

    keyword: ClassVar = "tanh"


class Sigmoid(Activation):
    """The logistic function."""

    keyword: ClassVar = "sigmoid"


class Dropout(Layer):
    """Drops this share of the values while training, and costs nothing on the device."""

    keyword: ClassVar = "dropout"
    rate: Annotated[Share, Field(lt=1)]

    def apply(self, x: Array, name: str, training: bool) -> Array:
        from flax import linen

        return linen.Dropout(self.rate, deterministic=not training, name=name)(x)

    def export(self, parameters: Any, graph: Graph) -> None:
        """Flax rescales during training, so inference has nothing to do."""


class Classify(Learner):
    """A network of these layers, then one output for each class and a softmax. Trained with Adam."""

    keyword: ClassVar = "classify"
    layers: Annotated[list[Annotated[Layer, nested(Layer, "a layer")]], OneOrMany]
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 20
    batch: Annotated[int, Field(ge=1, le=1 << 20)] = 256
    learning_rate: Annotated[float, Field(gt=0)] = 0.003
    patience: Annotated[int, Field(ge=1)] = Field(4, description="epochs without a better validation loss to stop at")
    augment: Generators = []

    def preparation(self, input: Features) -> list[Transform]:
        return [*([Impute()] if input.missing else []), *([] if input.scaled else [Standardize()])]

    def fit(self, train: Examples, validation: Examples, graph: Graph, session: Session) -> Predictor:
        from canc.train.network import train_classifier

        layers = [*self.layers, Dense(units=len(train.classes))]
        parameters, predictor = train_classifier(layers, self, train, validation, session)
        for layer, own in zip(layers, parameters, strict=True):
            layer.export(own, graph)
        graph.add("Softmax", graph.value)
        return predictor
