"""Choose the station for a submission."""

import copy
import os
from dataclasses import replace
from functools import partial
from typing import Any

from samrm_bs import wire
from samrm_bs.batch.choice import choose_batch
from samrm_bs.batch.interface import Adapter
from samrm_bs.client import gathering, named_datasets, saving
from samrm_bs.client.candidates import Entrant, Field
from samrm_bs.client.ranking import Ranking
from samrm_bs.client.station import StationClient
from samrm_bs.client.stations import Stations
from samrm_bs.client.submitting import adapter_for, inquiry, require_runnable, submit
from samrm_bs.config import BatchSettings, Config
from samrm_bs.errors import SamError
from samrm_bs.jobspec.request import Request


def usual_config(stations: Stations, named: str | None, adapter: str | None) -> Config:
    """Return the file whose batch system sets the dialect, and gets the jobs that are none of our business."""
    configs = [config for name, config in stations.configs().items() if named in (None, name)]
    configs = [stations.config] * bool(stations.config.batch and named is None) + configs
    return next((config for config in configs if _has_batch(config, adapter)), stations.config)


def _has_batch(config: Config, asked: str | None) -> bool:
    return not config.batch or any(asked in (None, name, batch.adapter) for name, batch in config.batch.items())


class Choice:
    def __init__(self, request: Request, stations: Stations, wants_job_id: bool = False) -> None:
        options = request.options
        self._request, self._wants_job_id = request, wants_job_id
        self._context = saving.present_context()
        self._requests: dict[str, Request] = {}  # each batch system has its own notices and lines of the script
        self._adapters: dict[str, Adapter] = {}
        self.field = field = Field(stations, options.station, options.group, options.mode)
        field.require("options", self._take_options)
        if options.station is None and (wants_job_id or request.spec.is_dependent):
            usual = choose_batch(usual_config(stations, None, options.adapter), options.adapter, os.environ)[1]
            field.require("job ids", partial(self._require_same_system, usual))
        if field.entrants:
            defined = partial(named_datasets.get_latest, stations)
            field.require_stores(gathering.read_inputs(request, stations.with_every_store(), defined))
        field.require("options", self._take_inputs)
        field.require_answer([entrant for entrant in field.entrants if self._needs_station(entrant)])
        if len(field.entrants) > 1 or options.dry_run:  # else the submission itself will show
            field.require_at_once("batch system", lambda entrant: self._adapters[entrant.name].poll())
        if options.dataset is not None:
            field.require_offer(lambda e: inquiry(self._requests[e.name], e.config, e.client, e.inputs))
        self.ranking = Ranking(field)

    def submit(self) -> tuple[StationClient, dict[str, Any]]:
        require_runnable(self._request, self._context)
        return self.ranking.place(self._submit_to, self._request.notices)

    def _submit_to(self, entrant: Entrant) -> tuple[StationClient, dict[str, Any]]:
        request = copy.deepcopy(self._request)
        status = submit(request, entrant.client, self._wants_job_id, entrant.inputs, entrant.quote)
        self._request.notices[:] = request.notices
        return entrant.client, status | {"station": entrant.name, "forecast": wire.plain(entrant.facts.forecast)}

    def _take_options(self, entrant: Entrant) -> None:
        options, request = self._request.options, copy.deepcopy(self._request)
        if options.station is None and not _has_batch(entrant.config, options.adapter):
            raise SamError(f"it has no batch system {options.adapter!r}, only {', '.join(entrant.config.batch)}")
        entrant.facts.batch, settings = choose_batch(entrant.config, options.adapter, self._context.env)
        entrant.facts.adapter = settings.adapter
        adapter, spec = adapter_for(request, settings, replace(self._context, env=settings.over(self._context.env)))
        adapter.review(spec)
        self._requests[entrant.name], self._adapters[entrant.name] = request, adapter

    def _take_inputs(self, entrant: Entrant) -> None:
        files = [file for unit in entrant.inputs.units for file in unit.files]
        gathering.refuse_reading_behind_our_back(self._request, gathering.uses_copies(files, entrant.config))

    def _require_same_system(self, usual: BatchSettings, entrant: Entrant) -> None:
        own = self._adapters[entrant.name].settings
        if (own.adapter, own.env) != (usual.adapter, usual.env):
            raise SamError("job ids and dependencies are those of another batch system; --station overrides this")

    def _needs_station(self, entrant: Entrant) -> bool:
        """A job with no dataset goes straight to a batch system that speaks its dialect."""
        adapter, request = self._adapters[entrant.name], self._request
        is_native = adapter.abilities_with(adapter.settings).dialect == request.spec.dialect and not request.written
        return request.options.dataset is not None or not is_native
