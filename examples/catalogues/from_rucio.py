#!/usr/bin/env python3
"""Print the replicas of Rucio files, datasets or containers as a dataset for `samrm dataset define --command`."""

import argparse
import csv
import sys

DIDS_PER_CALL = 1000


def add_replica_options(parser):
    parser.add_argument("--rse", metavar="EXPRESSION", help="only replicas at these storage elements")
    parser.add_argument("--scheme", action="append", help="only URLs of this scheme, such as root or davs")
    parser.add_argument(
        "--mounted", nargs=2, action="append", default=[], metavar=("URL", "FOLDER"), help="print URL/x as FOLDER/x"
    )


def replica_rows(client, names, options):
    """Yield the rows for these (scope, name) pairs. One with no replica is an error, or it would go unprocessed."""
    unplaced = dict.fromkeys(names)
    dids = [{"scope": scope, "name": name} for scope, name in unplaced]
    for first in range(0, len(dids), DIDS_PER_CALL):
        some = dids[first : first + DIDS_PER_CALL]
        for file in client.list_replicas(some, options.scheme, rse_expression=options.rse, resolve_archives=False):
            for url in sorted(file["pfns"], key=lambda url: file["pfns"][url]["priority"]):
                unplaced.pop((file["scope"], file["name"]), None)
                yield f"{file['scope']}:{file['name']}", path_of(url, options.mounted), file["bytes"], checksum_in(file)
    if unplaced:
        sys.exit(f"files with no such replica: {len(unplaced)}, such as {':'.join(next(iter(unplaced)))}")


def path_of(url, mounts):
    url = url.partition("?")[0]  # a signature is a secret, and expires
    for prefix, folder in mounts:
        if url.startswith(top := prefix.rstrip("/") + "/"):
            return f"{folder.rstrip('/')}/{url[len(top) :].lstrip('/')}"
    return url


def checksum_in(sums):
    return next((f"{name}:{sums[name]}" for name in ("adler32", "md5", "sha256") if sums.get(name)), "")


def print_table(rows):
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(("lfn", "path", "size", "checksum"))
    table.writerows(rows)


def ask_rucio(names_from, options):
    from rucio.client import Client
    from rucio.common.exception import RucioException

    try:
        client = Client()
        print_table(replica_rows(client, names_from(client), options))
    except (RucioException, OSError) as error:
        sys.exit(f"Rucio: {error}")


def did(text):
    scope, colon, name = text.partition(":")
    if not (scope and colon and name):
        raise argparse.ArgumentTypeError(f"{text!r} is not SCOPE:NAME")
    return scope, name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dids", nargs="+", type=did, metavar="SCOPE:NAME")
    add_replica_options(parser)
    options = parser.parse_args()

    def members(client):
        """Asked for a whole dataset's replicas, Rucio would leave out the files that have none."""
        return [(file["scope"], file["name"]) for each in options.dids for file in client.list_files(*each)]

    ask_rucio(members, options)


if __name__ == "__main__":
    main()
