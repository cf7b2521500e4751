"""Operators that make attack traffic."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from canc.language.arguments import Microseconds, Mistake, OneOrMany
from canc.language.operator import Generator, Pipeline, Step, reference
from canc.language.types import Attacks, Features
from canc.operators.signals import Aim
from canc.traffic.kinds import AttackKind

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from canc.generation.learning import Model, Parameters
    from canc.progress import Progress
    from canc.traffic.capture import Capture

Generators = Annotated[list[Annotated[Pipeline, reference(Attacks, "a generator")]], OneOrMany]
Augment = Annotated[Generators, Field(description="generators whose attacks join the training data")]


class Inject(Generator):
    """Puts attacks of these kinds into captures, one after another."""

    keyword: ClassVar = "inject"
    kinds: Annotated[list[AttackKind], OneOrMany, Field(min_length=1)] = Field(description="the attacks to make")
    duration: Microseconds = Field(2_000_000, description="about how long each attack lasts")
    aim: Aim = Field(None, description="the signals to attack; any unless it is given")

    def generate(self, captures: list[Capture], seed: int) -> list[Capture]:
        from canc.train.augmentation import attack_captures

        aim = captures[0].aims[repr(self.aim)] if self.aim and captures else ()
        return attack_captures(captures, list(dict.fromkeys(self.kinds)), self.duration, seed, aim)


def _require_unlearned(generators: list[Pipeline]) -> list[Pipeline]:
    for generator in generators:
        if isinstance(generator.steps[-1], LearnedGenerator):
            raise Mistake(f"`{generator.name}` is itself learned", "name an `inject` generator")
    return generators


_Sizes = Annotated[list[Annotated[int, Field(ge=1, le=1024)]], OneOrMany, Field(min_length=1, max_length=8)]
_LearningRate = Annotated[float, Field(gt=0)]


class LearnedGenerator(Step):
    """Bits to attack traffic: one model for each class of attack in the training data."""

    follows: ClassVar = "bits"
    takes: ClassVar = Features
    hidden: _Sizes = Field(description="the units of each hidden layer")
    classes: Annotated[list[Annotated[str, AfterValidator(str.lower)]], OneOrMany] = Field(
        [], description="the classes to learn; all unless they are given"
    )
    learn_from: Annotated[Generators, AfterValidator(_require_unlearned)] = Field(
        default=[], description="`inject` generators whose attacks it also learns from"
    )
    frames: Annotated[int, Field(ge=1, le=200_000)] = Field(10_000, description="how many to make of each class")
    epochs: Annotated[int, Field(ge=1, le=10_000)] = Field(default=100, description="the most passes over the frames")
    batch: Annotated[int, Field(ge=1, le=4096)] = Field(default=32, description="frames in a step")
    learning_rate: _LearningRate = Field(description="the size of a step")
    patience: Annotated[int, Field(ge=1)] = Field(10, description="epochs without a better held-out loss to stop at")

    def result(self, input: Features) -> Attacks:
        return Attacks()

    @abstractmethod
    def train(self, rows: NDArray[np.uint8], random: np.random.Generator, progress: Progress) -> Parameters: ...

    @abstractmethod
    def sample(self, model: Model, count: int, random: np.random.Generator) -> NDArray[np.bool_]: ...


class Rbm(LearnedGenerator):
    """A Bernoulli restricted Boltzmann machine, or a stack of them, trained by contrastive divergence."""

    keyword: ClassVar = "rbm"
    hidden: _Sizes = [32]
    learning_rate: _LearningRate = 0.1
    steps: Annotated[int, Field(ge=1, le=10_000)] = Field(30, description="Gibbs steps for each sample")
    start: Literal["random", "data"] = Field("random", description="where each Gibbs chain starts")

    def train(self, rows: NDArray[np.uint8], random: np.random.Generator, progress: Progress) -> Parameters:
        from canc.generation.rbm import train_stack

        return list(train_stack(rows, self, random, progress))

    def sample(self, model: Model, count: int, random: np.random.Generator) -> NDArray[np.bool_]:
        from canc.generation.rbm import Machine, sample_stack

        stack = [Machine(*layer) for layer in model.parameters]
        return sample_stack(stack, count, self.steps, random, model.rows if self.start == "data" else None)


class Vae(LearnedGenerator):
    """A variational autoencoder."""

    keyword: ClassVar = "vae"
    hidden: _Sizes = [64]
    learning_rate: _LearningRate = 0.005
    code: Annotated[int, Field(ge=1, le=256)] = Field(default=8, description="the size of the code")

    def train(self, rows: NDArray[np.uint8], random: np.random.Generator, progress: Progress) -> Parameters:
        from canc.generation.vae import train_decoder

        return list(train_decoder(rows, self, random, progress))

    def sample(self, model: Model, count: int, random: np.random.Generator) -> NDArray[np.bool_]:
        from canc.generation.vae import sample_decoder

        return sample_decoder([(weights, bias) for weights, bias in model.parameters], count, random)
