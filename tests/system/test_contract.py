"""The contract suite, as a site runs it, on every adapter."""

import pytest

from samrm_bs.contract.checks import CHECKS

# What an adapter cannot do, by its own declaration. Any other check that does not apply is a failure.
NOT_APPLICABLE = {
    "local": {"hold-again", "priority", "gate", "time-limit", "dependency", "arrays", "scheduler-down"},
    "command": {"arrays"},
    "htcondor": {"dependency"},
}


def verdict(lab, check, *options):
    (found,) = lab.samrm("contract", "--patience=120", "--still=0.5", *options, check, code=None)["checks"]
    return found["outcome"], found["detail"]


def expect_to_pass(lab, name, check, *options):
    outcome, detail = verdict(lab, check, *options)
    if name == "own" and outcome == "skipped":
        pytest.skip(detail)
    assert outcome == ("skipped" if check in NOT_APPLICABLE.get(name, ()) else "passed"), detail


@pytest.mark.parametrize("check", CHECKS)
def test_the_local_adapter(lab, check):
    expect_to_pass(lab, "local", check)


@pytest.mark.parametrize("check", CHECKS)
def test_each_batch_system(site, check, request):
    site.model = "ii" if check == "gate" else "i"
    site.configure()
    faults = ["--stop", site.cluster.stop_command or "", "--start", site.cluster.start_command or ""]
    expect_to_pass(site, request.node.callspec.params["site"], check, *faults)


def test_the_suite_catches_a_hold_that_does_not_hold(slurm_lab):
    lab = slurm_lab
    lab.intercept(
        "sbatch", 'id=$("$real" "$@") && echo "$id" && (sleep 1; scontrol release "$id") >&- 2>&- & wait; exit'
    )
    assert verdict(lab, "hold-and-release", "--patience=5")[0] == "failed"
