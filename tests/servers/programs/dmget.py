"""DMF's recall, which returns when it is done, and waits while the daemon is down."""

import sys
import time

from tape import WORDS, complain, is_set, log, restore

log("dmget", *WORDS)
while is_set("down"):
    time.sleep(0.05)
failed = [path for path in WORDS if not restore(path)]
for path in failed:
    complain(f"{path}: medium error")
sys.exit(bool(failed))
