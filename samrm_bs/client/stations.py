"""The stations that a user's file lists, and which of them has a project."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from samrm_bs import places
from samrm_bs.client.at_once import at_once
from samrm_bs.client.station import START_SECONDS, StationClient
from samrm_bs.config import Config, load_config
from samrm_bs.errors import Forbidden, NotFound, SamError, StationDown, shown, suggestion

T = TypeVar("T")


class Stations:
    def __init__(self, path: str | None) -> None:
        self.config = load_config(path)
        self.listed = self.config.stations
        self._reached: dict[str, StationClient | SamError] = {}
        self._configs: dict[str, Config | SamError] = {}

    def names(self, only: str | None = None) -> list[str]:
        if only is not None and only not in self.listed:
            hint = suggestion(only, self.listed) or "; your configuration has no [stations.NAME]"
            raise SamError(f"there is no station {only!r}{hint}")
        return list(self.listed) if only is None else [only]

    def file(self, name: str) -> str:
        return places.beside(self.config.path or "", self.listed[self.names(name)[0]].config)

    def client(self, name: str) -> StationClient:
        return StationClient(self.file(name), name)

    def config_of(self, name: str) -> Config | SamError:
        if name not in self._configs:
            try:
                self._configs[name] = load_config(self.file(name))
            except SamError as error:
                self._configs[name] = error
        return self._configs[name]

    def configs(self) -> dict[str, Config]:
        """Return those that can be read."""
        return succeeded({name: self.config_of(name) for name in self.listed})

    def with_every_store(self) -> Config:
        """Return the settings to read a dataset with, so that no station's tape is taken for ordinary disk."""
        stores = {f"{n}@{name}": store for name, own in self.configs().items() for n, store in own.stores.items()}
        return replace(self.config, stores=stores)

    def patience(self, names: Iterable[str]) -> dict[str, float]:
        return {name: self.listed[name].patience for name in names}

    def reach(self, names: list[str]) -> dict[str, StationClient | SamError]:
        """Greet each station once, which also restarts the user's agent there."""
        patience = self.patience(name for name in names if name not in self._reached)
        for name in patience:
            if len(names) == 1 or places.is_personal(self.file(name)):  # there is no other, or it has to start
                patience[name] = max(patience[name], START_SECONDS)
        self._reached |= at_once(lambda name: self.client(name).connect(), patience)
        return {name: self._reached[name] for name in names}

    def ask(self, question: Callable[[StationClient], T], only: str | None = None) -> dict[str, T | SamError]:
        """Put a question to every station that answers a greeting, and wait for them all."""
        reached = self.reach(self.names(only))
        clients = succeeded(reached)
        answers = at_once(lambda name: question(clients[name]), dict.fromkeys(clients, 86400.0))
        return {name: found if isinstance(found, SamError) else answers[name] for name, found in reached.items()}

    def holder(self, project: str, changes_it: bool, notices: list[str]) -> StationClient:
        _, at, name = project.rpartition("@")
        if at and name in self.listed:
            return self.client(name).connect()
        if project == os.environ.get("SAM_PROJECT") and os.environ.get("SAMRM_STATION") in self.listed:
            return self.client(os.environ["SAMRM_STATION"]).connect()
        answers = self.ask(lambda station: str(station.project(project, failures=0)["project"]))
        found = succeeded(answers)
        silent = {n: error for n, error in failed(answers).items() if not isinstance(error, NotFound | Forbidden)}
        if len(found) > 1:
            raise SamError(f"{shown(project)} may be {' or '.join(found.values())}; give the whole name")
        if not found:
            if at:
                self.names(name)
            if silent:
                raise StationDown(f"no station that answers has a project {shown(project)}; {failure_words(silent)}")
            raise NotFound(f"no station has a project {shown(project)} of yours; samrm status lists them")
        ((name, whole),) = found.items()
        if silent:
            doubt = f"{' and '.join(silent)} cannot be asked, and may have a project {shown(project)} too"
            if changes_it:
                raise SamError(f"{doubt}; if you mean {whole}, give that name")
            notices.append(doubt)
        return self.client(name).connect()


def succeeded(answers: Mapping[str, T | SamError]) -> dict[str, T]:
    return {name: answer for name, answer in answers.items() if not isinstance(answer, SamError)}


def failed(answers: Mapping[str, object]) -> dict[str, SamError]:
    return {name: answer for name, answer in answers.items() if isinstance(answer, SamError)}


def failure_words(errors: Mapping[str, SamError]) -> str:
    return "; ".join(f"station {name}: {error}" for name, error in errors.items())


def some_of(answers: Mapping[str, T | SamError], notices: list[str]) -> dict[str, T]:
    """Return the answers, if there are any, and note the errors."""
    if not (found := succeeded(answers)):
        raise SamError(failure_words(failed(answers)))
    notices += [failure_words({name: error}) for name, error in failed(answers).items()]
    return found
