"""What a site is told when pyslurm cannot be used, and which jobs are left to sbatch. No test needs the library."""

import resource
from importlib import metadata

import pytest

from samrm_bs.adapters.pyslurm_adapter import PyslurmAdapter
from samrm_bs.adapters.pyslurm_description import description, environment
from samrm_bs.batch import library
from samrm_bs.batch.interface import BatchError, Context, Down, Submission
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.slurm import DIALECT
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.quantities import Duration


@pytest.fixture
def broken_site(tmp_path, monkeypatch):
    """Make an adapter for a Slurm of some version, beside a pyslurm whose import runs `fault`."""

    def make(slurm, pyslurm, fault="", timeout=30):
        def version(name):
            if pyslurm is None:
                raise metadata.PackageNotFoundError(name)
            return pyslurm

        (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho slurm-wlm {slurm}\n")
        (tmp_path / "scontrol").chmod(0o755)
        (tmp_path / "pyslurm.py").write_text(fault)
        start = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); "
        real = library.python_command("samrm_bs.adapters.pyslurm_child")
        monkeypatch.setattr(library, "python_command", lambda _: [*real[:-1], start + real[-1]])
        monkeypatch.setattr(metadata, "version", version)
        settings = BatchSettings(adapter="pyslurm", timeout=Duration(timeout))
        return PyslurmAdapter(settings, {"PATH": str(tmp_path)}, str(tmp_path))

    return make


@pytest.mark.parametrize(
    ("slurm", "pyslurm", "fault", "words"),
    [
        ("24.05.4", None, "", ["not installed", "Slurm 24.05.4", "pyslurm@24.5.x"]),
        ("23.11.1", "22.5.3", "", ["pyslurm 22.5.3 does not match", "Slurm 23.11.1", "pyslurm@23.11.x"]),
        ("23.02.7", "23.2.0", "", ["pyslurm 23.2.0 is too old", "Slurm 23.02.7", "newest pyslurm 23.2"]),
        ("21.08.8", "21.8.1", "", ["Slurm 21.08.8", "no pyslurm will do", 'adapter = "slurm"']),
        ("22.05.8", "22.5.3", "raise ImportError('libslurm.so.38')", ["22.5.3", "libslurm.so.38", "pyslurm@22.5.x"]),
        ("22.05.8", "22.5.3", "import os; os.kill(os.getpid(), 9)", ["22.5.3", "Slurm 22.05.8", "signal 9"]),
        (
            "22.05.8",
            "22.5.3",
            "import os; os.write(2, b'fatal: Could not establish a configuration source'); os._exit(1)",
            ["22.5.3", "Slurm 22.05.8", "ends its process on import", "SLURM_CONF"],
        ),
    ],
)
def test_an_unusable_library_is_explained(broken_site, slurm, pyslurm, fault, words):
    adapter = broken_site(slurm, pyslurm, fault)
    for act in (lambda: adapter.review(JobSpec(dialect="slurm")), lambda: adapter.cancel(["7"])):
        with pytest.raises(BatchError) as failure:
            act()
        assert all(word in str(failure.value) for word in words), failure.value


def test_so_is_a_host_with_no_configuration(broken_site):
    adapter = broken_site("; echo fatal: Could not establish a configuration source >&2; exit 1", "22.5.3")
    with pytest.raises(BatchError, match=r"pyslurm needs .* SLURM_CONF"):
        adapter.review(JobSpec(dialect="slurm"))


def test_a_library_that_hangs_is_given_up(broken_site):
    with pytest.raises(Down, match="no answer"):
        broken_site("22.05.8", "22.5.3", "import time; time.sleep(60)", 1).review(JobSpec(dialect="slurm"))


def test_it_is_never_chosen_by_itself():
    assert not PyslurmAdapter.is_configured({"SLURM_CONF": "/etc/slurm/slurm.conf"})


def described(line, **env):
    spec = DIALECT.describe(DIALECT.read_directive(line), [], {})
    job = Submission(script_path="/s/samrm-a-1", body="", name="n", spec=spec, context=Context("/d", env), held=True)
    return description(job)


def test_plain_options_go_through_the_library():
    fields = described("-J mine -t 1-0 --mem=2G -N 2 -D sub")
    expected = {"name": "mine", "time_limit": 1440, "memory_per_node": 2048, "ntasks": 2, "priority": 0}
    assert fields.items() >= (expected | {"working_directory": "/d/sub", "is_requeueable": False}).items()


@pytest.mark.parametrize("line", ["--site-option=1", "--gres=gpu:1", "-n 8", "-N 2-4", "--mem=0", "-t 0", "--requeue"])
def test_any_other_leaves_the_job_to_sbatch(line):
    assert described(line) is None


def test_so_does_an_option_in_the_environment():
    assert described("", SBATCH_QOS="high") is None


def test_a_job_gets_sbatchs_variables_and_the_limits_that_the_site_lets_travel():
    config = {"PropagateResourceLimits": "(null)", "PropagateResourceLimitsExcept": "MEMLOCK"}
    env = environment(described("-c 4"), Context("/d", {}, 0o27, {resource.RLIMIT_NOFILE: 77}), config)
    assert (env["SLURM_RLIMIT_NOFILE"], env["SLURM_UMASK"], "SLURM_RLIMIT_MEMLOCK" in env) == ("77", "0027", False)
    assert (env["SLURM_CPUS_PER_TASK"], env["SLURM_JOB_NAME"]) == ("4", "n")
