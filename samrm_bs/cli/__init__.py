"""The samrm command."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `samrm next` starts here, and cannot afford to import typing
if TYPE_CHECKING:
    from collections.abc import Callable


def main() -> None:
    if sys.argv[1:2] in (["next"], ["release"]):
        from samrm_bs.client import job_socket

        job_socket.main()
    from samrm_bs.cli.commands import run

    sys.exit(guarded("samrm", run))


def guarded(program: str, run: Callable[[], int]) -> int:
    """Return the exit code of `run`, and turn what a user can cause into one line."""
    from samrm_bs.errors import AlreadyRunning, SamError, cause

    _undo_locale_coercion()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        return run()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (SamError, OSError) as error:
        print(f"{program}: {cause(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return error.EXIT_CODE if isinstance(error, AlreadyRunning) else 1
    except UnicodeEncodeError as error:
        print(f"{program}: {error.object!a} cannot be written in this locale; use a UTF-8 one", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _undo_locale_coercion() -> None:
    """Python sets LC_CTYPE when it starts in the C locale, and jobs must not inherit that."""
    with open("/proc/self/environ", "rb") as file:
        original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
    os.environb.pop(b"LC_CTYPE", None)
    if b"LC_CTYPE" in original:
        os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
