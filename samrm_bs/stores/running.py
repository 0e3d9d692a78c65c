"""Run a store's command. Its output goes to files, since a child that outlives it would hold a pipe open."""

import asyncio
import contextlib
import errno
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import IO, Any, NamedTuple, TypeVar

from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import format_duration
from samrm_bs.stores.errors import FetchError, StoreDown

LAST_WORDS, FOLLOWED_EVERY_SECONDS, LONGEST_QUESTION = 500, 0.1, 120.0
T = TypeVar("T")


class Answer(NamedTuple):
    program: str
    code: int
    output: str
    errors: str = ""

    def complaint(self) -> str:
        said = one_line(f"{self.output}\n{self.errors}".encode(errors="replace")[-LAST_WORDS:].decode(errors="replace"))
        return f"{self.program} exited with {self.code}{': ' if said else ''}{said}"


async def answer_of(command: list[str], timeout: float, env: dict[str, str] | None = None) -> Answer:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            async with _started(command, output, errors, env=env) as process:
                code = await asyncio.wait_for(process.wait(), timeout)
        except TimeoutError:
            raise FetchError(f"{command[0]} took over {format_duration(timeout)}") from None
        output.seek(0)
        errors.seek(0)
        return Answer(command[0], code, os.fsdecode(output.read()), os.fsdecode(errors.read()))


async def output_of(command: list[str], timeout: float, env: dict[str, str] | None = None) -> str:
    answer = await answer_of(command, timeout, env)
    if answer.code:
        raise (StoreDown if answer.code == os.EX_TEMPFAIL else FetchError)(answer.complaint())
    return answer.output


async def promptly(question: Awaitable[T]) -> T:
    """For a question on which a user waits, and which needs no tape."""
    try:
        return await asyncio.wait_for(question, LONGEST_QUESTION)
    except TimeoutError:
        raise StoreDown(f"it gave no answer in {format_duration(LONGEST_QUESTION)}") from None


async def follow(command: list[str], folder: str, hear: Callable[[str], Awaitable[None]] | None = None) -> Answer:
    """Run a command in a folder, and pass on each line of either output as it comes."""
    with tempfile.TemporaryFile() as output:
        heard = b""
        async with _started(command, output, output, cannot_run=StoreDown, cwd=folder) as process:
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), FOLLOWED_EVERY_SECONDS)
                code = process.returncode
                new = os.pread(output.fileno(), os.fstat(output.fileno()).st_size - len(heard), len(heard))
                new = new[: new.rfind(b"\n") + 1] if code is None else new
                heard += new
                for line in new.splitlines():
                    if hear:
                        await hear(os.fsdecode(line))
                if code is not None:
                    return Answer(command[0], code, os.fsdecode(heard))


@contextlib.asynccontextmanager
async def _started(
    command: list[str], output: IO[bytes], errors: IO[bytes], cannot_run: type[Exception] = FetchError, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True, **options
        )
    )
    try:
        process = await asyncio.shield(starting)
    except asyncio.CancelledError:  # asyncio itself would kill the command, but not its children
        with contextlib.suppress(OSError):
            await _end(await starting)
        raise
    except OSError as error:
        raise (FetchError if error.errno == errno.E2BIG else cannot_run)(f"cannot run {cause(error)}") from None
    try:
        yield process
    finally:
        await _end(process)


async def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
