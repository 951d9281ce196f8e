"""Upgrading `run.json` documents from earlier format versions, one version at a time."""

from collections.abc import Callable
from typing import Any

type _Document = dict[str, Any]


def _migrate_from_1(document: _Document) -> _Document:
    """Format 2 records how the dataset was interpreted. It also adds an ID and checksums."""
    interpretation = {
        "alpha": "empty" if document["scene"]["has_alpha"] else "ignore",
        "masks": "stated",
        "pose_convention": "RUB",
        "keep_outliers": True,
    }
    return document | {"training": document["training"] | interpretation}


_MIGRATIONS: dict[int, Callable[[_Document], _Document]] = {1: _migrate_from_1}
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate_record(document: _Document) -> _Document:
    """Return `document` in the current format. Raises ValueError if it is not of its stated one."""
    try:
        for version in range(document["format_version"], FORMAT_VERSION):
            document = _MIGRATIONS[version](document) | {"format_version": version + 1}
    except (KeyError, TypeError) as error:
        raise ValueError(f"{error} is missing or malformed") from error
    return document
