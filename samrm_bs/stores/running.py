"""Run a store's command."""

import asyncio
import contextlib
import os
import signal
import tempfile

from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import format_duration
from samrm_bs.stores.errors import FetchError, StoreDown


async def output_of(command: list[str], timeout: float, env: dict[str, str] | None = None) -> str:
    with tempfile.TemporaryFile() as output:
        try:
            code = await _run_to_end(command, env, output.fileno(), timeout)
        except TimeoutError:
            raise FetchError(f"{command[0]} took over {format_duration(timeout)}") from None
        except OSError as error:
            raise FetchError(f"cannot run {cause(error)}") from None
        if code:
            output.seek(max(0, output.seek(0, os.SEEK_END) - 500))
            said = one_line(output.read().decode(errors="replace"))
            kind = StoreDown if code == os.EX_TEMPFAIL else FetchError
            raise kind(f"{command[0]} exited with {code}{': ' if said else ''}{said}")
        output.seek(0)
        return os.fsdecode(output.read())


async def _run_to_end(command: list[str], env: dict[str, str] | None, output: int, timeout: float) -> int:
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        return await asyncio.wait_for(process.wait(), timeout)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
