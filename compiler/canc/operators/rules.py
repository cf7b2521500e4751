"""Detectors made of rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import BeforeValidator, Field

from canc.language.arguments import DURATION
from canc.language.operator import Rules
from canc.language.types import ProfileFindings, Traffic

if TYPE_CHECKING:
    from canc.profile.model import Profile
    from canc.rule_stage import RuleContext
    from canc.traffic.capture import Capture


Grace = Annotated[int, BeforeValidator(DURATION), Field(ge=0, le=300_000_000)]


class LearnProfile(Rules):
    """Learns each ID's length and timing from normal frames, and finds frames that break them."""

    keyword: ClassVar = "profile"
    margin: Annotated[float, Field(ge=1, le=100)] = Field(1.5, description="each limit over the worst seen in training")
    startup: Grace = Field(500_000, description="the longest grace after a bus wakes")
    shutdown: Grace = Field(30_000_000, description="the longest grace after many IDs stop together")

    def result(self, input: Traffic) -> ProfileFindings:
        return ProfileFindings()

    def load(self, json: bytes) -> Profile:
        from canc.profile.model import Profile

        return Profile.model_validate_json(json)

    def fit(self, captures: list[Capture], context: RuleContext) -> Profile:
        from canc.profile.learning import learn_profile

        return learn_profile(captures, self, context)
