"""Read the station's TOML file, unchecked. Quick commands need no more than its state_dir."""

from typing import Any

from samrm_bs.errors import SamError, cause, shown


def read_tables(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except OSError as error:
        raise SamError(f"cannot read the configuration {cause(error)}") from None
    except (ValueError, RecursionError) as error:
        raise SamError(f"{shown(path)} is not valid TOML: {error}") from None
