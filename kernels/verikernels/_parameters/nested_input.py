"""Checks nested input, such as YAML or JSON, with pydantic, and rewords pydantic's errors for users."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from verikernels.errors import InputError, nearest, shown

Parsed = TypeVar("Parsed")

_REMEDIES = {
    "too_short": "is empty; give it at least one entry, or remove it",
    "list_type": "must be a list; write [a, b], or in YAML begin each entry with '- '",
    "dict_type": "must be a mapping, such as {name: value}",
    "string_type": "must be text; put it in quotes",
}


class _UnknownKeyError(ValueError):
    """An unknown key in a mapping. The exception's arguments are the key and the remedy."""


class Strict(BaseModel):
    """A model that refuses any key that is not one of its fields."""

    model_config = ConfigDict(extra="forbid")
    instead: ClassVar[Mapping[str, str]] = {}
    """The remedies for particular unknown keys that are not misspellings."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError(f"must be a mapping, with keys among: {', '.join(cls.model_fields)}")
        for key in given:
            if key not in cls.model_fields:
                raise _UnknownKeyError(str(key), cls.instead.get(key) or nearest(key, cls.model_fields))
        return cls._entries(given)

    @staticmethod
    def _entries(given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the entries that count as given. A subclass may leave some out."""
        return given


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def parse(kind: type[Parsed], given: object, key: str = "") -> Parsed:
    """Check the part of a file that stands at `key`. The error names the first fault by its full key."""
    try:
        return _adapter(kind).validate_python(given)
    except ValidationError as errors:
        error = errors.errors()[0]
    key += "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError):
        raise InputError(f"{key}.{cause.args[0]}: unknown key; {cause.args[1]}".lstrip("."))
    if error["type"] == "missing":
        raise InputError(f"{key.lstrip('.')} is missing; add it")
    remedy = cause or _REMEDIES.get(error["type"]) or error["msg"].replace("Input should", "must")
    raise InputError(f"{key.lstrip('.') or 'the file'} = {shown(error['input'])}: {remedy}")
