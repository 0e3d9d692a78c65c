"""DMF's `dmattr -a state,path`."""

import sys

from tape import WORDS, complain, has, in_vault, is_released, log

log("dmattr", *WORDS)
code = 0
for path in WORDS[2:]:
    try:
        print("INV" if has(in_vault(path), "lost") else "OFL" if is_released(path) else "DUL", path)
    except OSError as error:
        complain(f"dmattr: {path}: {error.strerror}")
        code = 1
sys.exit(code)
