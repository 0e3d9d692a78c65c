"""Every subcommand can answer in words or in JSON."""

import json

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
station_option = click.option("--station", "named", metavar="NAME", help="One of the stations that your file lists.")


def answer_with(as_json: bool, value: object, lines: list[str]) -> None:
    print(json.dumps(value) if as_json else "\n".join(lines))
