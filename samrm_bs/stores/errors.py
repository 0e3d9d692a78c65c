"""How a store fails. Messages give the store's own words, and never a credential."""


class FetchError(Exception):
    """One file could not be brought online."""


class StoreDown(Exception):
    """The store cannot be used just now, through no fault of any file."""


class DiskFull(StoreDown):
    """The cache's disk or quota has no room, whatever the ledger says."""
