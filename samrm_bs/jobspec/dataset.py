"""Turn a dataset's rows into units. This runs as the user: only they look at files on ordinary disk."""

import functools
import os
import stat
from collections.abc import Iterable, Iterator

from samrm_bs import hsm, urls
from samrm_bs.config import Config
from samrm_bs.errors import SamError, cause, shown
from samrm_bs.jobspec.listing import Row, directory_rows, file_rows, is_pattern, pattern_rows, printed_rows
from samrm_bs.jobspec.offline import refuse_offline
from samrm_bs.protocol import MOST_FILES, MOST_REPLICAS, ListedFile, ListedUnit


class DatasetReader:
    def __init__(self, config: Config, notices: list[str]) -> None:
        self._config = config
        self._notices = notices
        self.counted_rows = False  # array indexes were taken as rows of a table, which are not its lines
        self._may_be_offline: list[str] = []
        self._replicas: dict[str, list[Row]] = {}
        self._real_folder = functools.cache(os.path.realpath)

    def units(self, dataset: str, only: set[int] | None = None) -> list[ListedUnit]:
        """Read a dataset. With `only`, the other indexes are passed over as if they were not listed."""
        return self._read(dataset, self._rows(dataset), only)

    def printed_units(self, command: str) -> list[ListedUnit]:
        return self._read(command, printed_rows(command), None)

    def _rows(self, dataset: str) -> Iterator[Row]:
        if os.path.isdir(dataset):
            yield from directory_rows(os.path.abspath(dataset), self._notices)
        else:
            yield from pattern_rows(dataset) if is_pattern(dataset) else file_rows(dataset)

    def _read(self, dataset: str, rows: Iterator[Row], only: set[int] | None) -> list[ListedUnit]:
        try:
            rows = self._first_replicas(rows)
            if only is not None:
                rows = self._selected(list(rows), only)
            units = self._grouped(rows)
            refuse_offline(self._may_be_offline)
        except OSError as error:
            raise SamError(f"cannot read the dataset: {cause(error)}") from None
        except SamError as error:
            raise SamError(f"dataset {shown(dataset)}: {error}") from None
        if not units and only is None:
            raise SamError(f"the dataset {shown(dataset)} is empty")
        return units

    def _first_replicas(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield one row for each file, counted as if the other replicas were not listed."""
        self._replicas, firsts, others = {}, list[Row](), 0
        for row in rows:
            if row.lfn and row.lfn in self._replicas:
                others += 1
            elif row.lfn or firsts:  # held back until all its replicas have been read
                firsts.append(row._replace(index_=row.index_ - others))
            else:
                yield row
            if row.lfn:
                self._replicas.setdefault(row.lfn, []).append(row)
            if len(firsts) + others // MOST_REPLICAS > MOST_FILES:
                raise SamError(f"it has more than the limit of {MOST_FILES:,} files")
        yield from firsts

    def _with_replicas(self, rows: list[Row]) -> tuple[str, ListedFile]:
        """Catalogues list replicas all over the world, so those that cannot be reached from here are passed over."""
        checksum = next((row.checksum for row in rows if row.checksum), None)
        usable, errors, sizes = {}, [], {row.size for row in rows if row.size is not None}
        for row in rows:
            try:
                identity, file = self._listed(row._replace(checksum=row.checksum or checksum))
            except SamError as error:
                errors.append(error)
                continue
            if file.source is None and sizes - {file.size}:
                errors.append(
                    SamError(
                        f"{shown(file.path)} has {file.size} bytes, but the dataset says {max(sizes - {file.size})}"
                    )
                )
            else:
                usable[identity] = file
        if not usable:
            raise SamError(f"no replica of {shown(rows[0].lfn)} can be used; the first: {errors[0]}")
        (identity, first), *others = sorted(usable.items(), key=lambda item: item[1].source is not None)
        first.replicas = tuple(file for _, file in others)[:MOST_REPLICAS]
        return identity, first

    def _selected(self, rows: list[Row], indexes: set[int]) -> Iterator[Row]:
        is_table = any(row.line not in (None, row.index_) for row in rows)
        if is_table and indexes == {row.line for row in rows}:
            return (row._replace(index_=row.line or 0) for row in rows)
        self.counted_rows = is_table
        return (row for row in rows if row.index_ in indexes)

    def files_at(self, path: str, option: str = "") -> list[ListedFile]:
        """Return the file, or the files below the folder."""
        if os.path.isdir(path):
            return [file for unit in self.units(path) for file in unit.files]
        try:
            _, file = self._listed(Row(0, None, path if urls.is_url(path) else os.path.join(os.getcwd(), path)))
            refuse_offline(self._may_be_offline)
        except SamError as error:
            raise SamError(f"{option}{error}") from None
        return [file]

    def _grouped(self, rows: Iterable[Row]) -> list[ListedUnit]:
        units: dict[str | int, ListedUnit] = {}
        unit_of: dict[str, str | None] = {}
        repeats = 0
        for row in rows:
            try:
                identity, file = self._with_replicas(self._replicas[row.lfn]) if row.lfn else self._listed(row)
                if unit_of.get(identity, row.unit) != row.unit:
                    raise SamError(f"{shown(row.path)} is in two units; give an input that all need by --with")
            except SamError as error:
                raise SamError(f"line {row.line}: {error}" if row.line else str(error)) from None
            if identity in unit_of:
                repeats += 1
                continue
            unit_of[identity] = row.unit
            if len(unit_of) > MOST_FILES:
                raise SamError(f"it has more than the limit of {MOST_FILES:,} files")
            units.setdefault(row.unit or row.index_, ListedUnit(row.index_, [])).files.append(file)
        if repeats:
            self._notices.append(f"a path listed twice is run once; repeated rows: {repeats:,}")
        return list(units.values())

    def _listed(self, row: Row) -> tuple[str, ListedFile]:
        """Return what makes two rows the same path, and the file."""
        if urls.is_url(row.path):
            source = urls.canonical(row.path)
            if self._config.store_of(source) is None:
                raise SamError(
                    f"{shown(row.path)} lies in no store; the station's file needs a [stores.NAME] with its root"
                )
            return source, ListedFile(row.path, source, row.size, row.volume, row.position, row.checksum)
        folder, name = os.path.split(row.path)
        identity = os.path.join(self._real_folder(folder), name)
        path = identity if "/../" in row.path else os.path.normpath(row.path)
        # A link on ordinary disk may lead to tape.
        real = os.path.realpath(identity) if os.path.islink(identity) else identity
        if self._config.store_of(real):
            return identity, ListedFile(path, real, row.size, row.volume, row.position, row.checksum)
        try:
            facts = os.stat(real)
        except FileNotFoundError:
            raise SamError(f"{shown(path)} does not exist") from None
        except OSError as error:
            raise SamError(cause(error)) from None
        if not stat.S_ISREG(facts.st_mode):
            raise SamError(f"{shown(path)} is not a regular file")
        if not os.access(real, os.R_OK):
            raise SamError(f"you may not read {shown(path)}")
        if hsm.may_be_offline(facts):
            self._may_be_offline.append(real)
        return identity, ListedFile(path, size=facts.st_size)
