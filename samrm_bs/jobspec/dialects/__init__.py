"""The languages of sbatch, qsub, bsub and condor_submit: one module for each, loaded when it is needed."""

from functools import cache
from importlib import import_module

from samrm_bs.jobspec.dialects.base import Dialect

# Each with its submit command, and the pattern of a line that only its scripts have.
KNOWN = {
    "slurm": ("sbatch", r"#SBATCH[\s-]"),
    "pbs": ("qsub", r"[^\S\n]*#PBS[\s-]"),
    "torque": ("qsub", r"[^\S\n]*#PBS[\s-]"),
    "sge": ("qsub", r"#\$[^\S\n]*[-\u2013\u2014\u2212]"),
    "lsf": ("bsub", r"[^\S\n]*#[^\S\n]*BSUB[^\S\n]*[-\u2013\u2014\u2212]"),
    "htcondor": ("condor_submit", r"[^\S\n]*(?i:queue(\s|$)|executable\s*=)"),
}


@cache
def named(name: str) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{name}").DIALECT
    return dialect
