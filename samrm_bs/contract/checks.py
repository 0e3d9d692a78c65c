"""The checks. Each gets a fresh Trial, and raises Broken or NotApplicable."""

import contextlib
import glob
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace

import msgspec

from samrm_bs import places
from samrm_bs.batch.interface import Down, Gates, Opening, Refused, Unclear
from samrm_bs.batch.programs import native_program
from samrm_bs.batch.tags import following, number_in
from samrm_bs.contract.trial import Broken, Job, NotApplicable, Trial, expect
from samrm_bs.jobspec.model import Dependency
from samrm_bs.quantities import Duration

Check = Callable[[Trial], None]
CHECKS: dict[str, Check] = {}
_LONG = "sleep 3000"


def check(function: Check) -> Check:
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


@check
def submit(trial: Trial) -> None:
    """A job runs once, knows its id, and leaves its output."""
    job = trial.one("echo to-the-log")
    trial.starts(job)
    trial.leaves(job)
    (own_id,) = trial.runs(job)
    expect(number_in(own_id) == number_in(job.native_id), f"job {job.native_id} takes its id to be {own_id!r}")

    def is_logged() -> bool:
        return any("to-the-log\n" in _text(path) for path in glob.glob(f"{glob.escape(trial.folder)}/*{own_id}*"))

    trial.until("the job's output", is_logged)


@check
def hold_and_release(trial: Trial) -> None:
    """A held job waits until it is released. Doing either twice, or to a job that runs or has ended, does no harm."""
    job = trial.one(f"until [ -e {shlex.quote(trial.folder)}/go ]; do sleep 0.2; done; : > {_mark(trial)}", held=True)
    trial.reaches(job, "held")
    trial.adapter.hold([job.native_id])
    trial.stay_still(job, because="it was held")
    for _ in range(2):
        trial.adapter.release([job.native_id])
    trial.reaches(job, "running")
    trial.adapter.hold([job.native_id])
    places.write_whole(os.path.join(trial.folder, "go"), "")
    trial.until("a job to run on that was held too late", lambda: os.path.exists(os.path.join(trial.folder, "mark")))
    trial.leaves(job)
    other = trial.one(held=True)
    for act in (trial.adapter.hold, trial.adapter.release):
        act([job.native_id, other.native_id])
    trial.starts(other)
    trial.adapter.cancel([job.native_id])
    expect(len(trial.runs(job)) == 1, "the job ran twice")


@check
def hold_again(trial: Trial) -> None:
    """A job that waits can be held."""
    if not trial.abilities.holds_again:
        raise NotApplicable("this adapter cannot hold a job that it has released")
    tomorrow = int(time.time()) + 86400
    trial.require(begin_at=tomorrow)
    job = trial.one(asks={"begin_at": tomorrow})
    trial.reaches(job, "queued")
    trial.adapter.hold([job.native_id])
    trial.reaches(job, "held")
    trial.adapter.release([job.native_id])
    trial.reaches(job, "queued")


@check
def priority(trial: Trial) -> None:
    """Jobs of later access modes get lower priorities, and still run."""
    if not trial.abilities.lowers_priority:
        raise NotApplicable("this adapter sets no priority")
    jobs = [trial.one(held=True, steps_down=steps) for steps in range(3)]
    told = [status.priority for job in jobs if (status := trial.reaches(job, "held")).priority is not None]
    if not told:
        raise NotApplicable("this site has no priorities for users")
    expect(len(told) == 3 and told == sorted({priority or 0 for priority in told}, reverse=True), f"they are {told}")
    trial.adapter.release([jobs[2].native_id])
    trial.starts(jobs[2])


@check
def gate(trial: Trial) -> None:
    """Model ii: no job passes a shut gate, and no more than its count an open one."""
    gates = trial.adapter
    if trial.site.settings.model != "ii" or not isinstance(gates, Gates):
        raise NotApplicable("the section is not model ii")
    pool = gates.list_gates()
    name = pool.gates[-1]  # a station lends this one last
    gates.set_gate(name, Opening(0))
    jobs: list[Job] = []
    try:
        jobs = [trial.one(_LONG, gate=name, cache_bytes=pool.counts_cache) for _ in range(3)]
        trial.stay_still(*jobs, because="its gate was shut")
        for job in jobs:
            trial.reaches(job, "queued")
        for count in (1, 2):
            gates.set_gate(name, Opening(count, (jobs[count - 1].tag,)))
            trial.until(f"{count} jobs to pass", lambda: sum(bool(trial.runs(job)) for job in jobs) >= count)  # noqa: B023
            waiting = [job for job in jobs if not trial.runs(job)]
            expect(len(waiting) == 3 - count, f"more than {count} jobs passed a gate for {count}")
            trial.stay_still(*waiting, because=f"its gate was open for {count} others only")
        gates.set_gate(name, Opening(0))
        for job in jobs:
            trial.reaches(job, "running" if trial.runs(job) else "queued")
    finally:
        trial.adapter.cancel([job.native_id for job in jobs])
        for job in jobs:
            trial.leaves(job)
        gates.set_gate(name, None)


@check
def cancel(trial: Trial) -> None:
    """Waiting and running jobs can be cancelled, and do not then pass for having ended by themselves."""
    waiting, running = trial.one(held=True), trial.one(_LONG)
    trial.starts(running)
    trial.reaches(running, "running")
    for _ in range(2):
        trial.adapter.cancel([waiting.native_id, running.native_id])
    status = trial.leaves(waiting)
    expect(not trial.runs(waiting) and not (status and status.by_itself), f"a job cancelled as it waited: {status}")
    status = trial.ending(running)
    expect(status.state == "ended" and not status.by_itself, f"a job cancelled as it ran: {status}")


@check
def exit_codes(trial: Trial) -> None:
    """A job that succeeds and one that fails are both seen to end by themselves."""
    jobs = {code: trial.one(f"exit {code}") for code in (0, 3)}
    for code, job in jobs.items():
        trial.starts(job)
        status = trial.ending(job)
        expect(status.state == "ended" and status.by_itself, f"exit {code}: {status}")
        expect(("exit code 3" in status.detail) == (code == 3), f"exit {code} is told as {status.detail!r}")


@check
def killed(trial: Trial) -> None:
    """A job that dies of a signal ends, and is not run again."""
    jobs = [trial.one(f"ulimit -c 0; kill -{name} $$") for name in ("SEGV", "KILL")]
    for job in jobs:
        trial.starts(job)
        expect(trial.ending(job).state == "ended" and len(trial.runs(job)) == 1, f"job {job.native_id} did not end")


@check
def time_limit(trial: Trial) -> None:
    """A job that outlasts its time ends. Some systems take two minutes over that."""
    trial.require(walltime_s=3)
    job = trial.one(_LONG, asks={"walltime_s": 3})
    trial.starts(job)
    expect(trial.ending(job).detail, "no cause is given")


@check
def cannot_start(trial: Trial) -> None:
    """A job whose output cannot be written is refused, ends or is stuck, with a cause. It does not wait for ever."""
    with contextlib.suppress(Refused):
        job = trial.one(log_folder=os.path.join(trial.folder, "no", "such", "folder"))
        status = trial.leaves(job)
        expect(status is None or status.detail, f"no cause is given: {status}")
        trial.adapter.cancel([job.native_id])
        trial.until("the job to go", lambda: getattr(trial.leaves(job), "state", "ended") == "ended")


@check
def dependency(trial: Trial) -> None:
    """A job can wait for a held one, as it does for a project's stand-in."""
    first = trial.one(held=True, stands_in=True)
    asks = {"dependencies": [Dependency("success", first.native_id)], "is_dependent": True}
    with contextlib.suppress(NotApplicable):
        trial.require(dependencies=[Dependency("end", first.native_id)], is_dependent=True)
        asks["dependencies"] = [Dependency("end", first.native_id)]
    trial.require(**asks)
    second = trial.one(asks=asks)
    trial.stay_still(second, because="it depends on a held one")
    trial.reaches(second, "queued")
    trial.adapter.release([first.native_id])
    trial.starts(second)


@check
def arrays(trial: Trial) -> None:
    """Jobs that are submitted in one call have their own tags and ids, and are released and cancelled one by one."""
    if trial.adapter.most_at_once(trial.submission(held=True)) < 12:
        raise NotApplicable("this adapter submits one job a call")
    jobs = trial.submit(trial.submission(held=True, count=12))
    listed = trial.listed(trial.another_adapter())
    seen = {tag: (status.native_id, status.state) for tag, status in listed.items()}
    expect(seen == {job.tag: (job.native_id, "held") for job in jobs}, f"they are listed as {seen}")
    released, cancelled = [jobs[n] for n in (0, 3, 4, 5, 11)], [jobs[n] for n in (1, 7)]
    trial.adapter.cancel([job.native_id for job in cancelled])
    trial.adapter.release([job.native_id for job in released])
    for job in released:
        trial.starts(job)
    for job in (*released, *cancelled):
        trial.leaves(job)
    expect(len({trial.runs(job)[0] for job in released}) == len(released), "they take their ids to be the same")
    trial.stay_still(*(job for job in jobs if job not in released), because="only others of its array were released")
    held = {tag for tag, status in trial.listed().items() if status.state == "held"}
    expect(held == {job.tag for job in jobs if job not in (*released, *cancelled)}, f"still held are {held}")
    expect(trial.ending(released[1]).by_itself, "a job of an array is not seen to end by itself")


@check
def odd_arguments(trial: Trial) -> None:
    """Odd names, folders and variables stay text, and do not spoil the poll."""
    folder = os.path.join(trial.folder, 'it\'s a "dir" $(touch pwned) é')
    os.mkdir(folder)
    words = ["2025-01-01 00:00", "it's", '"x"', "", "$HOME", "a\\b", "#1"]
    names = ["9 lives; touch pwned", "$(touch pwned)`touch pwned`", "a\n#$ -x|\"b'[1-2]%d", "-é:" + "x" * 300, "123"]
    odd = {"ODD_ESCAPE": "\x1b[1m\n<&\\", "ODD_NUMBER": "nan", "ODD_QUOTES": "a,'b' \"c\"\\"}
    jobs = []
    for number, name in enumerate(names):
        plain = trial.submission(f"printf '%s|' {shlex.join(words)} > {_mark(trial)}{number}", name=name, held=True)
        context = replace(plain.context, directory=folder, env={**plain.context.env, **odd})
        jobs += trial.submit(replace(plain, context=context))
    for job in jobs:
        trial.reaches(job, "held")
    trial.adapter.release([job.native_id for job in jobs])
    for number, job in enumerate(jobs):
        trial.starts(job)
        trial.leaves(job)
        got = _text(os.path.join(trial.folder, f"mark{number}"))
        expect(got == "".join(f"{word}|" for word in words), f"the job got {got!r}")
    expect(not glob.glob(f"{glob.escape(trial.folder)}/**/pwned", recursive=True), "a name was run as a command")


@check
def unclear_submit(trial: Trial) -> None:
    """A job whose submission got no answer is found by its tag."""
    submission, settings = trial.submission(held=True), trial.site.settings
    command = next(iter(trial.abilities.commands), "/")
    if "/" not in command and (real := native_program(command, trial.adapter.env)):
        os.mkdir(mute := os.path.join(trial.folder, "bin"))
        places.write_whole(os.path.join(mute, command), f'#!/bin/sh\n{shlex.quote(real)} "$@"\nsleep 60\n', 0o700)
        env = {**submission.context.env, "PATH": f"{mute}:{submission.context.env['PATH']}"}
        hasty = trial.another_adapter(msgspec.structs.replace(settings, timeout=Duration(3), env=env))
        with contextlib.suppress(Unclear):
            hasty.submit(replace(submission, context=replace(submission.context, env=env)))
            raise Broken("a submit command that never ended was taken to have succeeded")
    else:
        trial.adapter.submit(submission)  # a library's answer cannot be delayed, so it is thrown away
    trial.adapter = trial.another_adapter()
    found = trial.until("the job's tag in a poll", lambda: trial.listed().get(submission.tag))
    trial.adapter.release([found.native_id])
    trial.starts(Job(found.tag, found.native_id))


@check
def reused_id(trial: Trial) -> None:
    """A job that has the id of one that was lost is not taken for it, live or ended."""
    job = trial.one(held=True)
    lost = {job.native_id: following(job.tag, 1000)}
    trial.reaches(job, "held")
    expect(list(trial.listed(trial.another_adapter())) == [job.tag], "the job is listed under another tag")
    expect(not trial.adapter.history(lost, trial.began - 120), "a live job has an end on record")
    trial.adapter.release([job.native_id])
    trial.starts(job)
    trial.ending(job)
    later = trial.adapter.history(lost, time.time() + 120)
    expect(all(status.tag == job.tag for status in later), "an earlier job's end was taken for a later one's")


@check
def scheduler_down(trial: Trial) -> None:
    """An outage is told from an empty queue and from a refusal, and jobs are found again after it."""
    site = trial.site
    if not (site.stop and site.start):
        raise NotApplicable("give --stop and --start, on a cluster that may be stopped")
    job, refused = trial.one(held=True), trial.submission(held=True)
    trial.reaches(job, "held")
    adapter = trial.another_adapter(msgspec.structs.replace(site.settings, timeout=Duration(5)))
    acts: dict[str, Callable[[], object]] = {
        "poll": adapter.poll,
        "submission": lambda: adapter.submit(refused),
        "release": lambda: adapter.release([job.native_id]),
    }
    subprocess.run(site.stop, shell=True, check=True)
    try:
        for name, act in acts.items():
            with contextlib.suppress(Down):
                raise Broken(f"with the scheduler down, a {name} gave {act()}")
    finally:
        subprocess.run(site.start, shell=True, check=True)

    def is_back() -> bool:
        with contextlib.suppress(Down):
            return job.tag in trial.listed()
        return False

    trial.until("the job to be listed again", is_back)
    trial.adapter.release([job.native_id])
    trial.starts(job)


def _mark(trial: Trial) -> str:
    return shlex.quote(os.path.join(trial.folder, "mark"))


def _text(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()
