"""Failures that a user can act on. Any other exception is a bug in canc."""


class CancError(Exception):
    """The message names the cause and, where there is one, the remedy."""

    def report(self) -> str:
        """The message as the command prints it."""
        return f"error: {self}"


class Note(UserWarning):
    """Something that the user should know, though the work goes on."""


class LogError(CancError):
    """A log is missing, empty, damaged or ambiguous."""


class ArtifactError(CancError):
    """A folder is not an artifact that this runtime can run."""


class ModelError(CancError):
    """A model cannot be trained or lowered."""


class BudgetError(CancError):
    """The compiled code does not fit its target."""


class MissingExtra(CancError):
    """An optional part of canc is not installed. The message has the command that installs it."""
