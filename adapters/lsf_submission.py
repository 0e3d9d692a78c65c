"""The command line, environment and script with which bsub submits one of a project's jobs."""

import contextlib
import math
import os
import pwd
import re
import shlex
import time
from dataclasses import replace

from samrm_bs.batch.interface import Context, Refused, Submission
from samrm_bs.jobspec.dialects.lsf import begin_time, plain_job_name
from samrm_bs.jobspec.dialects.lsf_meaning import exported, in_force, values_of, words
from samrm_bs.jobspec.dialects.lsf_resources import merged
from samrm_bs.jobspec.dialects.lsf_surroundings import DEFAULT_LOG
from samrm_bs.jobspec.model import NativeOption

from .lsf_gates import CACHE_RESOURCE
from .lsf_site import Site

ONE_TRY = {"LSB_NTRIES": "1"}  # or the commands wait for ever for a daemon that is down
_HIDE_THE_ANSWER = ("BSUB_QUIET", "BSUB_QUIET2", "BSUB_STDERR", "BSUB_CHK_RESREQ", "JOBID_FD")
_LOGS = {"-o": "out", "-oo": "out", "-e": "err", "-eo": "err"}
_OF_LAVA = "E Ep T a w f k R m Jd J L u is i o e Zs n q b t sp s c v p W F D S C M O P r H x N B X"
_NEAREST_IN_LAVA = {"-oo": "-o", "-eo": "-e", "-Ne": "-N"}  # logs that are left to LSF have new names


def bsub_call(submission: Submission, site: Site) -> tuple[list[str], Context, str]:
    """Return the command, where it runs, and the script that it names."""
    options, directory = _options(submission, site), submission.context.directory
    if site.is_lava:
        directory = os.path.join(directory, submission.spec.directory or "")
        options = for_lava(options, site)
    env, header = _environment(submission)
    # As one word, since bsub's own quoting of arguments is not safe.
    command = ["bsub", *(word for option in options for word in words(option))]
    command.append(f"/bin/sh {shlex.quote(submission.script_path)}")
    place = ("$LSB_JOBID.$LSB_JOBINDEX", "LSB_JOBINDEX - 1") if submission.count > 1 else ("$LSB_JOBID", "0")
    return command, replace(submission.context, directory=directory, env=env), submission.script(*place, header)


def unchecked_for(submission: Submission, site: Site) -> int:
    """Return for how many seconds a new job must wait, unheld, before LSF is sure to have seen its dependency.

    volclava takes a dependency for met until its first periodic check, which passes over held jobs.
    """
    is_dependent = submission.spec.has("-w") and not submission.project_has_run
    return 2 * site.cycle_s + 2 if is_dependent and site.is_lava else 0


def _options(submission: Submission, site: Site) -> list[NativeOption]:
    spec, is_bulk = submission.spec, submission.count > 1
    dropped = {"-J", "-H", "-K", "-b", "-R", "-Zs"}
    dropped |= {*_LOGS, "-outdir", "-i", "-is"} if submission.log_folder else set()
    dropped |= {"-w"} if submission.project_has_run else set()  # LSF forgets ended jobs, and then refuses
    given = in_force(spec.directives, spec.arguments)
    options = [option for option in given if option.flag not in dropped]
    flags = {option.flag for option in options}
    name = submission.name if submission.stands_in else spec.name or submission.name
    log = os.path.join(submission.log_folder, "job-%J.log") if submission.log_folder else DEFAULT_LOG
    default = site.default_priority if submission.steps_down and "-sp" not in flags else None
    begin_at = None if submission.project_has_run else spec.begin_at
    if unchecked_s := unchecked_for(submission, site):
        begin_at = max(begin_at or 0, int(time.time()) + unchecked_s + 5)
    is_held = submission.held and not unchecked_s
    ours = {
        "-J": plain_job_name(name) + f"[1-{submission.count}]" * is_bulk,
        "-o": None if flags & {"-o", "-oo"} else log,
        "-b": begin_time(begin_at),
        "-sp": default and max(1, default - submission.steps_down),
    }
    options += [NativeOption(flag, str(value)) for flag, value in ours.items() if value]
    options += [NativeOption("-rn")] * (not flags & {"-r", "-rn"}) + [NativeOption("-H")] * is_held
    options += _requirements([option.value or "" for option in given if option.flag == "-R"], submission, site)

    def adapted(option: NativeOption) -> NativeOption:
        if option.flag in _LOGS and is_bulk:
            return NativeOption(option.flag, _for_each_element(option.value or "", _LOGS[option.flag]))
        return NativeOption("-M", site.limit(option.value or "")) if option.flag == "-M" else option

    return list(map(adapted, options))


def _for_each_element(pattern: str, ending: str) -> str:
    """The jobs of a bulk submission share %J, and their user expects neither that nor an index."""
    return (pattern + f"%J.{ending}" * pattern.endswith("/")).replace("%I", "0").replace("%J", "%J.%I")


def _requirements(given: list[str], submission: Submission, site: Site) -> list[NativeOption]:
    spec, gate = submission.spec, submission.gate
    texts = [site.requirement(text, spec) for text in given]
    if gate:
        needs = {gate: 1, CACHE_RESOURCE: math.ceil(submission.cache_bytes / 1e9)}
        usage = ":".join(f"{name}={site.for_the_job(count, spec)}" for name, count in needs.items() if count)
        texts.append(f"select[{gate}>0] rusage[{usage}]")  # rusage alone passes over a resource that a host lacks
    if len(texts) > 1 and (gate or site.is_lava):  # volclava takes one -R, and no comma in it
        if (whole := merged(texts, ":" if site.is_lava else ",")) is None:
            raise Refused(f"-R {' -R '.join(map(repr, texts))} cannot be joined: one is compound or has alternatives")
        texts = [whole]
    return [NativeOption("-R", text) for text in texts]


def for_lava(options: list[NativeOption], site: Site) -> list[NativeOption]:
    """volclava reads an option that it lacks as a shorter one, and then runs the value as the job's command."""
    kept = []
    for option in options:
        flag = _NEAREST_IN_LAVA.get(option.flag, option.flag)
        if flag[1:] in _OF_LAVA.split():
            kept.append(NativeOption(flag, option.value))
        elif not re.fullmatch("-rn|-env all|-cwd [^%]*", " ".join(words(option))):  # which bsub does unasked
            raise Refused(f"{site.product} has no option {' '.join(words(option))!r}")
    return kept


def _environment(submission: Submission) -> tuple[dict[str, str], str]:
    """Return bsub's environment, and the lines with which the job's script gives itself the user's.

    bsub writes variables into a shell script. volclava's leaves their quotes unescaped.
    """
    spec, users = submission.spec, submission.context.env
    asked = exported(values_of(in_force(spec.directives, spec.arguments)).get("-env", "all"))
    kept_back = {*_HIDE_THE_ANSWER, *ONE_TRY}
    apart = {
        name: value
        for name, value in users.items()
        if not _is_shell_name(name) or re.search("['\n]", value) or name in kept_back
    }
    # LSF gives a job its account's home, even if the user has chosen another.
    home = {"HOME": users["HOME"]} if users.get("HOME", _accounts_home()) != _accounts_home() else {}
    wanted = {
        name: value
        for name, value in (apart | home).items()
        if asked.get(name) is None and (name in asked or ("all" in asked and f"~{name}" not in asked))
    }
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in wanted.items() if _is_shell_name(name))
    others = shlex.join(f"{name}={value}" for name, value in wanted.items() if not _is_shell_name(name))
    # The wrapper takes its environment from the start of the shell, so the shell starts anew.
    again = f'exec /usr/bin/env -- {others} /bin/sh "$0" again'
    header = f"if [ $# = 0 ]; then\nunset {' '.join(ONE_TRY)}\n{exports}{again}\nfi\n"
    return {name: value for name, value in users.items() if name not in apart} | ONE_TRY, header


def _accounts_home() -> str | None:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_dir
    return None


def _is_shell_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()
