"""The operator's work that needs the compiler: from a fleet's alarms to candidates, and on to a signed release."""

from canc.releasing.candidates import mine, propose, watch
from canc.releasing.publishing import publish
from canc.releasing.reviewing import Review, review

__all__ = ["Review", "mine", "propose", "publish", "review", "watch"]
