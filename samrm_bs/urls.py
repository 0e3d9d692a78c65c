"""Files of remote stores, which datasets name by URL."""

import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from samrm_bs.errors import SamError

_SCHEMES = {"dav": "http", "davs": "https", "xroot": "root", "xroots": "roots"}
_PORTS = {"http": 80, "https": 443, "root": 1094, "roots": 1094}
_NOT_NAMES = {"", ".", ".."}


def is_url(text: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text) is not None


def canonical(url: str) -> str:
    """Return the one spelling of a file: no default port, no dots, and a path that is not percent-encoded."""
    try:
        parts = urlsplit(url)
        scheme, host, port = _SCHEMES.get(parts.scheme, parts.scheme), parts.hostname, parts.port
    except ValueError as error:
        raise SamError(f"a URL is malformed: {error}") from None
    where = f"{parts.scheme}://{host or ''}"
    if "@" in parts.netloc or ("?" in url and scheme != "s3"):  # the rest may be a secret, so it is not shown
        raise SamError(f"a URL of {where} has a user or a query; credentials belong in the store's section")
    is_http = scheme.startswith("http")
    path = url.split("/", 3)[3] if url.count("/") > 2 else ""
    if scheme == "s3" and path and _NOT_NAMES & set(path.removesuffix("/").split("/")):
        raise SamError(f"{url!r}: a key with //, /./ or /../ cannot be used")  # tidied, it would be another object's
    path = posixpath.normpath("/" + (unquote(path, errors="surrogateescape") if is_http else path).lstrip("/"))
    if not host or re.search(r"[\x00-\x1f]", url + path):
        raise SamError(f"{url!r} is not the URL of a file")
    address = (f"[{host}]" if ":" in host else host) + ("" if port in (None, _PORTS.get(scheme)) else f":{port}")
    return f"{scheme}://{address}{'' if is_http or scheme == 's3' else '/'}{path}"


def split(source: str) -> tuple[str, str]:
    """Return the server and the path of a canonical URL."""
    scheme, _, address, path = [*source.split("/", 3), ""][:4]
    return f"{scheme}//{address}", "/" + path.lstrip("/")


def paths(sources: Iterable[str]) -> list[str]:
    return [split(source)[1] for source in sources]


def is_below(source: str, root: str) -> bool:
    """Whether a URL from a client, which may not be canonical, can lead nowhere else."""
    prefix = root if root.endswith("/") else f"{root}/"
    names = source.removeprefix(prefix).split("/")
    is_plain = not re.search(r"[\x00-\x1f]", source) and not ("?" in source and not root.startswith(("http", "s3:")))
    return source.startswith(prefix) and is_plain and not _NOT_NAMES & set(names)
