"""The neutral description of a job."""

from msgspec import Struct


class NativeOption(Struct, frozen=True, array_like=True):
    flag: str  # the long spelling where we know it, with its dashes
    value: str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.flag
        return f"{self.flag}={self.value}" if self.flag.startswith("--") else self.flag + self.value


class JobSpec(Struct, kw_only=True):
    """What we understand of a job's options. CPUs and memory are totals for one job or array task."""

    dialect: str
    name: str | None = None
    queue: str | None = None
    account: str | None = None
    cpus: int | None = None
    nodes: int | None = None
    memory_mib: int | None = None
    walltime_s: int | None = None
    gpus: int | None = None
    array: list[int] | None = None
    array_limit: int | None = None
    hold: bool = False
    stdout: str | None = None
    stderr: str | None = None
    join_output: bool = False
    append_output: bool = False
    directory: str | None = None
    # Every native option, understood or not, for the batch system of the same dialect.
    directives: list[NativeOption] = []
    arguments: list[NativeOption] = []
