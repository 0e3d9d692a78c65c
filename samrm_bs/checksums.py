"""Checksums written as ALGORITHM:HEX."""

import hashlib
import re
import zlib
from collections.abc import Callable

from samrm_bs.errors import SamError

BLOCK_BYTES = 1 << 20
_DIGITS = {"adler32": 8, "crc32": 8, "md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}
_RUNNING = {"adler32": zlib.adler32, "crc32": zlib.crc32}


def normalised(text: str) -> str:
    match = re.fullmatch(r"([a-z0-9]+): *(?:0x)?([0-9a-f]+)", text.strip().lower().replace("-", ""))
    if not match or match[1] not in _DIGITS:
        raise SamError(f"{text!r} is not a checksum; write ALGORITHM:HEX with one of {', '.join(_DIGITS)}")
    algorithm, digits = match.groups()
    if algorithm in _RUNNING:
        digits = digits.zfill(8)  # catalogues often drop the leading zeros
    if len(digits) != _DIGITS[algorithm]:
        raise SamError(f"{text!r} is not a checksum: {algorithm} has {_DIGITS[algorithm]} digits")
    return f"{algorithm}:{digits}"


def of_file(path: str, algorithm: str, is_cancelled: Callable[[], bool] = lambda: False) -> str:
    with open(path, "rb", buffering=0) as file:
        blocks = iter(lambda: b"" if is_cancelled() else file.read(BLOCK_BYTES), b"")
        if algorithm not in _RUNNING:
            digest = hashlib.new(algorithm, usedforsecurity=False)
            for block in blocks:
                digest.update(block)
            return f"{algorithm}:{digest.hexdigest()}"
        update = _RUNNING[algorithm]
        value = update(b"")
        for block in blocks:
            value = update(block, value)
    return f"{algorithm}:{value:08x}"
