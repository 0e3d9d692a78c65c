"""JSON for the ledger, the spool and HTTP.

The standard library does the encoding because it alone carries file names that are not valid UTF-8.
"""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def encode(value: object) -> str:
    return json.dumps(plain(value), separators=(",", ":"))


def decode(text: str | bytes, shape: type[T]) -> T:
    return typed(json.loads(text), shape)


def plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda quantity: quantity + 0)  # a Size or Duration as a bare number


def typed(value: object, shape: type[T]) -> T:
    return msgspec.convert(value, shape, str_keys=True, dec_hook=lambda quantity, number: quantity(number))
