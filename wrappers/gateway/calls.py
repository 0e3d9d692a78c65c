"""The calls that the gateway serves beyond those of a job."""

import os

from samrm_bs.protocol import ListedUnit

from ..sam_http import Call, Reply
from .projects import UserDirectory


class GatewayCall(Call):
    SERVED = "samrm sam serves SAM's calls for projects and definitions, and no catalogue"
    _directory: UserDirectory

    def _about_no_project(self, path: list[str]) -> Reply:
        definitions = self._directory.definitions
        match self._method, path:
            case "POST", ["definitions", "create"]:
                return self._create(self._field("defname"))
            case "POST", ["createDefinition"]:
                return self._create(self._field("name"))
            case "GET", ["definitions", "list"]:
                return Reply("\n".join(definitions.names()))
            case "GET" | "POST", ["definitions", "name", name, "snapshot"]:
                return Reply(str(definitions.snapshot(name)))
            case "GET", ["definitions", "name", name, "files", "list" | "count" as verb]:
                return _files(definitions.units(name), verb)
            case "GET" | "POST", ["files", "list" | "count" as verb]:
                return _files(self._selected(), verb)
        return super()._about_no_project(path)

    def _create(self, name: str) -> Reply:
        return Reply({"defname": name, "defid": self._directory.definitions.create(name, self._selected())})

    def _selected(self) -> list[ListedUnit]:
        for project in list(self._directory.projects.values()):
            project.flush()
        return self._directory.definitions.selected(self._field("dims"))


def _files(units: list[ListedUnit], verb: str) -> Reply:
    names = [os.path.basename(file.path).replace("\n", "_") for unit in units for file in unit.files]
    return Reply(str(len(names)) if verb == "count" else "".join(f"{name}\n" for name in names))
