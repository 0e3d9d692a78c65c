"""Tell a file that is missing from a file system that is."""

import contextlib
import os

from samrm_bs.errors import cause
from samrm_bs.stores.errors import StoreDown


def require_mounted(root: str) -> None:
    """A bare mount point is empty. This blocks."""
    try:
        with contextlib.suppress(PermissionError), os.scandir(root) as entries:
            if next(entries, None) is None:
                raise StoreDown(f"{root} is empty, as if it were not mounted")
    except OSError as error:
        raise StoreDown(f"its root is not mounted: {cause(error)}") from None
