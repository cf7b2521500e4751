"""A detector of false values in frames whose timing is normal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.operator import Pipeline, Rules, reference
from canc.language.types import ProfileFindings

if TYPE_CHECKING:
    from canc.plausibility.model import Plausibility
    from canc.rule_stage import RuleContext
    from canc.traffic.capture import Capture


class LearnPlausibility(Rules):
    """Learns how signals move, alone and together, and finds values that jump, freeze or disagree."""

    keyword: ClassVar = "plausibility"
    rules: Annotated[Pipeline, reference(ProfileFindings, "a profile")] = Field(
        description="the profile whose accepted frames are read"
    )
    margin: Annotated[float, Field(ge=1, le=100)] = Field(3.0, description="the least room over the worst in training")
    budget: Annotated[int, Field(ge=1000)] = Field(170_000, description="instructions a second for the checks")
    hold: Annotated[float, Field(ge=0.1, le=600)] = Field(20, description="seconds until a lasting change is believed")

    def profiles(self) -> list[Pipeline]:
        return [self.rules]

    def load(self, json: bytes) -> Plausibility:
        from canc.plausibility.model import Plausibility

        return Plausibility.model_validate_json(json)

    def fit(self, captures: list[Capture], context: RuleContext) -> Plausibility:
        from canc.plausibility.learning import learn_plausibility

        return learn_plausibility(captures, context, self.rules.name, self.margin, self.budget, self.hold)
