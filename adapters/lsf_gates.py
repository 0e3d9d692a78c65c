"""Model ii on LSF. A gate is a shared resource whose count an elim reads from a file that the station writes."""

import contextlib
import os
import re
import shlex
import time

from samrm_bs import places
from samrm_bs.batch.commands import Commands
from samrm_bs.batch.interface import GatePool, Opening, Refused
from samrm_bs.errors import cause

CACHE_RESOURCE = "cache_gb"
SHUTS_WITHIN_S = 90.0
# lim takes one line every 5 s. Lines that come faster queue up, and its values fall behind for good.
_ELIM = """\
#!/bin/sh
# Tells LSF how many jobs may pass each gate of samrm-bs. A gate with no readable count is shut.
folder={folder} gates='{gates}'
case " ${{LSF_RESOURCES-{first}}} " in *" {first} "*) ;; *) exit "${{ELIM_ABORT_VALUE:-97}}";; esac
told= rounds=0
while :; do
    line={count}
    for gate in $gates; do
        jobs=
        {{ read -r jobs < "$folder/$gate"; }} 2>/dev/null
        case $jobs in ''|*[!0-9]*|??????????*) jobs=0;; esac
        line="$line $gate $jobs"
    done
    rounds=$((rounds + 1))
    if [ "$line" != "$told" ] || [ $rounds -ge 3 ]; then
        echo "$line" || exit
        told=$line rounds=0
    fi
    sleep 6
done
"""
_SETUP = """\
# in the Resource section of lsf.shared (with a RELEASE column, put Y before the description)
{declared}
{cache} Numeric () N (GB of samrm cache)
# in the ResourceMap section of lsf.cluster.NAME
{mapped}
{cache} ({cache_gb}@[all])
# as root, where LSF's management hosts see it; STATION_USER runs the station
install -d -m 755 -o STATION_USER {folder}
cat > "$LSF_SERVERDIR/elim.samrm" <<'END'
{elim}END
chmod 755 "$LSF_SERVERDIR/elim.samrm"
[ -e "$LSF_SERVERDIR/melim" ] || ln -s elim.samrm "$LSF_SERVERDIR/elim"  # volclava runs only this one
lsadmin reconfig && badmin mbdrestart"""


class ElimGates:
    def __init__(self, folder: str, prefix: str, commands: Commands) -> None:
        self._folder = folder
        self._prefix = prefix
        self._commands = commands

    def setup(self, gates: int, cache_gb: int) -> str:
        names, folder = [f"{self._prefix}{number}" for number in range(gates)], shlex.quote(self._folder)
        return _SETUP.format(
            declared="\n".join(f"{name} Numeric 5 N (samrm gate)" for name in names),
            mapped="\n".join(f"{name} ([all])" for name in names),
            cache=CACHE_RESOURCE,
            cache_gb=cache_gb,
            folder=folder,
            elim=_ELIM.format(folder=folder, gates=" ".join(names), first=f"{self._prefix}0", count=gates),
        )

    def pool(self) -> GatePool:
        declared = re.findall(r"(?m)^(\w+) +(\w+) +(\S+) ", self._commands.repeatable(["lsinfo", "-r"]))
        kinds = {name: (kind, order) for name, kind, order in declared}
        gates = [name for name in kinds if re.fullmatch(f"{self._prefix}[0-9]+", name)]
        fed, free = self._shared("lsload"), self._shared("bhosts")
        faults = [] if gates else ["no gate is declared"]
        for gate in gates:
            if kinds[gate] != ("Numeric", "Dec"):
                faults.append(f"{gate} is not a decreasing number")
            elif len(fed.get(gate, ())) != 1 or gate not in free:
                faults.append(f"{gate} is not one dynamic resource that all hosts share")
            elif fed[gate] == ["-"]:
                faults.append(f"no elim reports {gate}")
        if not os.access(self._folder, os.W_OK):
            faults.append(f"the station cannot write to {self._folder}")
        if faults:
            raise self._refusal(faults[0], len(gates))
        return GatePool(gates, CACHE_RESOURCE in free)

    def set(self, gate: str, opening: Opening | None) -> None:
        path = os.path.join(self._folder, gate)
        try:
            if opening is None:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
                return
            if not os.path.exists(path):
                self._await_shut(gate)
            places.write_whole(path, f"{opening.jobs}\n", 0o644)
        except OSError as error:
            raise Refused(f"cannot set the gate {cause(error)}") from None

    def _await_shut(self, gate: str) -> None:
        """LSF learns of a count some seconds late, so it may still have that of the gate's last project."""
        deadline = time.monotonic() + SHUTS_WITHIN_S
        while not all(re.fullmatch(r"-|0(\.0*)?", count) for count in self._shared("bhosts").get(gate, ())):
            if time.monotonic() > deadline:
                raise self._refusal(f"{gate} stays open, so its elim does not read {self._folder}", 0)
            time.sleep(1)

    def _shared(self, command: str) -> dict[str, list[str]]:
        """Return the value of each instance of each shared resource. With none, the commands fail."""
        found: dict[str, list[str]] = {}
        for name, value in re.findall(r"(?m)^(\w+) +(\S+) ", self._commands.lenient([command, "-s"]).output):
            found.setdefault(name, []).append(value)
        return found

    def _refusal(self, fault: str, gates: int) -> Refused:
        return Refused(f"model ii is not set up in LSF: {fault}. It needs:\n{self.setup(gates or 2, 1000)}")
