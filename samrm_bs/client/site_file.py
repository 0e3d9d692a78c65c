"""Write a station's file for the batch systems that this host is set up for."""

import json
import os
import re
from collections.abc import Mapping

from samrm_bs import places
from samrm_bs.batch.choice import adapter_class, configured_adapters
from samrm_bs.batch.programs import native_program
from samrm_bs.config import BatchSettings

_STORE = """
# Files on ordinary disk need nothing more. For tape, give a cache that workers can see, and a store:
#
# [cache]
# path = "/cache/samrm"
# size = "1TB"
#
# [stores.tape]
# kind = "enstore"  # or xrootd, tape_rest, s3, hpss, hsm, or command for a tool of your own
# root = "/pnfs/experiment"
# drives = 4
"""


def default_path() -> str:
    return os.environ.get("SAMRM_CONFIG") or (places.SITE_CONFIG if os.getuid() == 0 else places.personal_config())


def site_file(path: str, model: str, env: Mapping[str, str]) -> str:
    lines = []
    if not places.is_personal(path):
        lines += ["[station]", f'state_dir = "{"/var/lib/samrm" if path == places.SITE_CONFIG else "state"}"', ""]
    for name in list(configured_adapters(env)) or ["local"]:
        abilities = adapter_class(name).abilities_with(BatchSettings(adapter=name))
        lines += [f"[batch.{name}]", f'adapter = "{name}"', f'model = "{model if model in abilities.models else "i"}"']
        # The station and each user must find the same cluster, whatever their own environments say.
        kept = {
            key: env[key] for key in abilities.connection_variables if key in env and not re.search("JWT|TOKEN", key)
        }
        program = native_program(abilities.commands[0], env) if abilities.commands else None
        if program and os.path.dirname(program) not in ("/usr/bin", "/bin"):
            kept["PATH"] = os.path.dirname(program)
        lines += [*(f"env.{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in kept.items()), ""]
    return "\n".join(lines) + _STORE
