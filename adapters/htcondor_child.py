"""The process in which HTCondor's bindings run."""

import os
import sys
from importlib import import_module
from typing import Any

from samrm_bs.batch.library_server import as_submitter, serve

SCHEDD_VARIABLE, POOL_VARIABLE = "SAMRM_CONDOR_SCHEDD", "SAMRM_CONDOR_POOL"


class Pool:
    def __init__(self) -> None:
        self._condor = import_module("htcondor2")
        self._name = os.environ.get(SCHEDD_VARIABLE)
        self._collector = self._condor.Collector(os.environ.get(POOL_VARIABLE))

    def read(self, text: str, context: dict[str, Any]) -> dict[str, str]:
        """Return the macros of a submit description, with its conditions and inclusions settled."""
        with as_submitter(**context):
            default = self._condor.param.get("SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES", "IF_NEEDED")
            return {"samrm_transfers": str(default), **self._condor.Submit(text)}

    def submit(self, macros: dict[str, str], count: int, context: dict[str, Any]) -> int:
        schedd = self._schedd()
        with as_submitter(**context):
            description = self._condor.Submit(macros)
            if address := description.issue_credentials():
                raise ValueError(f"the job needs credentials; please visit {address}")
            return int(schedd.submit(description, count=count).cluster())

    def query(self, constraint: str, attributes: list[str], mine: bool) -> list[dict[str, Any]]:
        options = self._condor.QueryOpt.DefaultMyJobsOnly if mine else self._condor.QueryOpt.Default
        return [_plain(ad, attributes) for ad in self._schedd().query(constraint, attributes, opts=options)]

    def history(self, constraint: str, attributes: list[str], most: int, until: str) -> list[dict[str, Any]]:
        since = self._condor.classad.ExprTree(until)
        return [_plain(ad, attributes) for ad in self._schedd().history(constraint, attributes, most, since)]

    def act(self, action: str, constraint: str) -> int:
        """Return how many jobs were not ours to act on."""
        schedd = self._schedd()
        result = schedd.act(getattr(self._condor.JobAction, action), constraint)
        if action == "Release":
            schedd.reschedule()
        return int(result["TotalPermissionDenied"])

    def edit(self, constraint: str, attribute: str, value: str) -> None:
        schedd = self._schedd()
        schedd.edit(constraint, attribute, value)
        schedd.reschedule()

    def version(self) -> list[str]:
        """Return the schedd's and the bindings' own."""
        return [self._locate("Schedd")["CondorVersion"].split()[1], self._condor.version().split()[1]]

    def setting(self, daemon: str, name: str) -> str | None:
        value = self._condor.RemoteParam(self._locate(daemon)).get(name)
        return None if value is None else str(value)

    def _schedd(self) -> Any:
        return self._condor.Schedd(self._locate("Schedd"))  # anew, since its address changes when it restarts

    def _locate(self, daemon: str) -> Any:
        name = self._name if daemon == "Schedd" else None
        found = self._collector.locate(getattr(self._condor.DaemonType, daemon), name)
        if found is None:
            raise LookupError(f"Unable to locate the {daemon.lower()} {name}")
        return found


def _plain(ad: Any, attributes: list[str]) -> dict[str, Any]:
    """An expression is given as its text."""
    values = ((name, ad.get(name)) for name in attributes)
    return {name: v if type(v) in (str, int, float, bool) else str(v) for name, v in values if v is not None}


def main() -> None:
    try:
        serve(Pool)
    except ImportError as error:
        sys.exit(f"{error}; the Python package htcondor exists for Linux on x86-64 and ARM64 only")
