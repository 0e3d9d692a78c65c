"""How a store fails. Messages give the store's own words, and never a credential."""


class FetchError(Exception):
    """One file could not be brought online."""


class NotOnline(FetchError):
    """A copy finds that the file is not on a disk that can be read, so it must be recalled again."""


class StoreDown(Exception):
    """The store cannot be used just now, through no fault of any file."""


class DiskFull(StoreDown):
    """The cache's disk or quota has no room, whatever the ledger says."""
