"""Detectors made of rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from canc.language.operator import Rules

if TYPE_CHECKING:
    from canc.profile.model import Profile
    from canc.train.capture import Capture


class LearnProfile(Rules):
    """Learns each ID's length and timing from normal frames, and finds frames that break them."""

    keyword: ClassVar = "profile"
    margin: Annotated[float, Field(ge=1, le=100)] = Field(1.5, description="each limit over the worst seen in training")

    def fit(self, captures: list[Capture]) -> Profile:
        from canc.profile.learning import learn_profile

        return learn_profile(captures, self.margin)
