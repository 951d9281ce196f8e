"""JSON files that users bring, or may edit."""

import json
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from engine.errors import InputError, first_problem
from engine.folders import drafted

MAX_BYTES = 64 * 2**20
# An unterminated string or comment matches to the end, which keeps the time linear.
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.?)*+(?:"|\Z)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def read_limited_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB. Split it up.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def read_json(path: Path) -> object:
    """Comments are allowed, as instant-ngp allows them."""
    data = read_limited_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
        return json.loads(_STRING_OR_COMMENT.sub(_blank_comment, text) if "/" in text else text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Fix or export it again.") from error


def _blank_comment(match: re.Match[str]) -> str:
    """Line breaks are kept, so that an error's line number is the file's."""
    return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")


def parse_versioned[Model: BaseModel](
    document: object, path: Path, kind: type[Model], newest: int
) -> Model:
    """One of our own files, which states its `format_version`."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path} has format {version}, and this Conelight reads up to {newest}. "
            "Upgrade Conelight to open it."
        )
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}. Fix it, or do without it.") from error


def write_json(path: Path, document: object, replace: bool = False) -> None:
    with drafted(path, replace) as draft:
        draft.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
