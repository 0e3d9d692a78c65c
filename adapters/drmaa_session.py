"""Call a DRMAA library in a child process, with a time limit."""

import contextlib
import glob
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from samrm_bs import places
from samrm_bs.batch.commands import Phrases
from samrm_bs.batch.interface import BatchError, Busy, Down, Refused, Unclear
from samrm_bs.batch.library import Child, NotLoaded
from samrm_bs.errors import cause, one_line

# Grid Engine's library links jemalloc, which cannot be loaded at run time without this room.
_TUNABLE = "glibc.rtld.optional_static_tls=16384"
_KINDS: dict[str, type[BatchError]] = {
    "DrmCommunicationException": Down,
    "DrmsInitException": Down,
    "TryLaterException": Busy,
}


class Session:
    """Starts when it is first needed, and anew after a failure. Several threads may call it."""

    def __init__(self, env: Mapping[str, str], timeout: float, contact_path: str, phrases: Phrases) -> None:
        self._env = {**env, "GLIBC_TUNABLES": ":".join(filter(None, [env.get("GLIBC_TUNABLES"), _TUNABLE]))}
        self._timeout = timeout
        self._contact_path = contact_path
        self._phrases = phrases
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._system = ""

    def call(self, name: str, **arguments: object) -> Any:
        with self._lock:
            self._open()
            return self._ask(name, arguments)

    def system(self) -> str:
        """Return the batch system's name and version, as the library gives them."""
        with self._lock:
            self._open()
            return self._system

    def _open(self) -> None:
        if self._child and self._child.is_alive:
            return
        contact = None
        with contextlib.suppress(FileNotFoundError), open(self._contact_path) as file:
            contact = file.read() or None
        try:
            self._child = Child("the DRMAA library", f"{__package__}.drmaa_child", self._env, self._timeout)
            opened = self._ask("open", {"contact": contact})
            os.makedirs(os.path.dirname(self._contact_path), 0o700, exist_ok=True)
            places.write_whole(self._contact_path, opened["contact"])
        except OSError as error:
            raise Down(f"cannot start a DRMAA session: {cause(error)}") from None
        except (NotLoaded, Refused) as error:
            self._leave()
            remedy = "it needs the extra samrm-bs[drmaa], and the path of a DRMAA 1 library in the setting library"
            raise Refused(f"cannot use DRMAA ({error}); {remedy}") from None
        except Unclear as error:
            raise Down(str(error)) from None
        self._system = opened["system"]

    def _ask(self, name: str, arguments: Mapping[str, object]) -> Any:
        assert self._child
        answer = self._child.ask(name, arguments, lingers=name == "submit")  # it may yet note the job's id
        if "error" not in answer:
            return answer["result"]
        error = self._phrases.error(re.sub("^code [0-9]+: ", "", answer["error"]) or answer["kind"])
        if isinstance(error, Refused) and answer["kind"] in _KINDS:
            # A library does not tell whether its request had left when it lost contact.
            kind = _KINDS[answer["kind"]]
            error = (Unclear if kind is Down else kind)(one_line(str(error)))
        if isinstance(error, Down):
            self._leave()
        raise error

    def _leave(self) -> None:
        if self._child:
            self._child.close()


def grid_engine_library(env: Mapping[str, str]) -> str | None:
    """It lies where the dynamic linker does not look."""
    patterns = ["/usr/lib/gridengine-drmaa/lib/libdrmaa.so*"]
    if root := env.get("SGE_ROOT"):
        patterns.insert(0, f"{glob.escape(root)}/lib/{env.get('SGE_ARCH') or '*'}/libdrmaa.so*")
    return next((path for pattern in patterns for path in sorted(glob.glob(pattern))), None)
