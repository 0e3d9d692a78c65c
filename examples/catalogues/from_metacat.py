#!/usr/bin/env python3
"""Print the files of a MetaCat query as a dataset for `samrm dataset define --command`.

MetaCat does not know where files lie. Rucio is asked, unless --path says so.
"""

import argparse
import re
import sys

from from_rucio import add_replica_options, ask_rucio, checksum_in, print_table
from metacat.webapi import MCError, MetaCatClient


def filled(template, file):
    values = {**(file.get("metadata") or {}), "namespace": file["namespace"], "name": file["name"]}
    try:
        return re.sub(r"\{([^{}]+)\}", lambda key: str(values[key[1]]), template)
    except KeyError as key:
        sys.exit(f"{file['namespace']}:{file['name']} has no {key}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", help="in MQL, such as 'files from scope:dataset where core.run > 7'")
    parser.add_argument(
        "--path", action="append", metavar="TEMPLATE", help="a replica, with {namespace}, {name} or {a.metadata_key}"
    )
    add_replica_options(parser)
    options = parser.parse_args()
    try:
        files = list(MetaCatClient().query(options.query, with_metadata=bool(options.path)))
    except (MCError, OSError, RuntimeError) as error:
        sys.exit(f"MetaCat: {error}")
    if options.path:
        print_table(
            (
                f"{file['namespace']}:{file['name']}",
                filled(path, file),
                file.get("size"),
                checksum_in(file.get("checksums", {})),
            )
            for file in files
            for path in options.path
        )
    else:
        ask_rucio(lambda _: [(file["namespace"], file["name"]) for file in files], options)


if __name__ == "__main__":
    main()
