"""Failures that are reported to the user as a sentence, without a traceback."""

from pydantic import ValidationError


class ConelightError(Exception):
    """A failure whose message says what happened and what to do."""


class InputError(ConelightError):
    """A file, folder or option cannot be used. Names it, the cause and the remedy."""


class MovedDatasetError(InputError):
    """A run's dataset is no longer where it was."""


class ReplacedRunError(InputError):
    """A run's folder has come to hold another since it was opened."""


class DivergedError(ConelightError):
    """Training produced numbers that are not finite, or lost what it had learnt."""


class SubprocessError(OSError):
    """A native library's process has crashed. Its caller names the file, as for any OSError."""


class TeamError(ConelightError):
    """Another process that was training the same run has gone."""


def first_problem(error: ValidationError) -> str:
    """Where a document first breaks its schema, and how."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    return f"{place}: {problem['msg']}" if place else problem["msg"]
