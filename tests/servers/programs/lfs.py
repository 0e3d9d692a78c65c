"""Lustre's HSM commands. The lab's `gives-up` ends a list at an error, and `no-rights` refuses a change of flags."""

import os
import sys

from tape import WORDS, complain, has, in_vault, is_released, is_set, log, restore

log("lfs", *WORDS)
verb, paths = WORDS[0], [word for word in WORDS[1:] if not word.startswith("--")]


def refuse(words):
    complain(words)
    sys.exit(1)


def state_of(path):
    original = in_vault(path)
    flags = {"released": is_released(path), "exists": True, "archived": True}
    flags |= {"never_release": has(original, "norelease"), "lost_from_hsm": has(original, "lost")}
    bits = sum(bit for bit, is_on in zip((4, 1, 8, 16, 64), flags.values(), strict=True) if is_on)
    return f"(0x{bits:08x}) {' '.join(flag for flag, is_on in flags.items() if is_on)}, archive_id:1"


def act_on(path):
    os.stat(path)
    flag = f"{in_vault(path)}.norelease"
    if verb == "hsm_state":
        print(f"{path}: {state_of(path)}")
    elif verb == "hsm_action":
        print(f"{path}: {'RESTORE waiting (from 0 to EOF)' if has(in_vault(path), 'stalled') else 'NOOP'}")
    elif is_set("no-rights"):
        raise PermissionError(13, "Permission denied")
    elif verb == "hsm_set":
        open(flag, "w").close()
    elif os.path.exists(flag):
        os.unlink(flag)


if verb == "hsm_restore":
    for path in paths:
        if not os.path.exists(path):
            refuse(f"Cannot stat {path}: No such file or directory")
    unsent = f"Cannot send HSM request (use of {paths[0]})"
    if 24 + 32 * len(paths) >= 5120 // 3:
        refuse(f"{unsent}: Argument list too long")
    if is_set("down"):
        refuse(f"{unsent}: Resource temporarily unavailable")
    for path in paths:
        restore(path)
    if is_set("non-blocking"):
        refuse(f"{unsent}: No data available")
    sys.exit()
code = 0
for path in paths:
    try:
        act_on(path)
    except OSError as error:
        complain(f"lfs {verb}: get HSM state for '{path}' failed: {error.strerror}")
        code = error.errno
        if is_set("gives-up"):
            break
sys.exit(code)
