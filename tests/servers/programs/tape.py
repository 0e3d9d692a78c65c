"""What the stand-in commands share. Each is run as: PROGRAM LAB WORDS."""

import json
import os
import sys
import time

LAB, WORDS = sys.argv[1], sys.argv[2:]


def log(*words):
    with open(f"{LAB}/tape-calls", "a") as calls:
        calls.write(json.dumps(words) + "\n")


def is_set(name):
    return os.path.exists(f"{LAB}/{name}")


def in_vault(path, root=f"{LAB}/namespace"):
    return f"{LAB}/vault{path.removeprefix(root)}"


def has(original, mark):
    return os.path.exists(f"{original}.{mark}")


def complain(words):
    print(words, file=sys.stderr, flush=True)


def read(original, dest):
    """Return False if the tape cannot be read."""
    while has(original, "stalled"):
        time.sleep(0.05)
    if has(original, "unreadable") or not os.path.exists(original):
        return False
    with open(original, "rb") as tape, open(dest, "wb") as disk:
        data = tape.read()
        disk.write(b"X" + data[1:] if has(original, "corrupt") else data)
    return True


def is_released(path):
    """An HSM's file with no blocks is offline, unless the vault does not have it."""
    return not os.stat(path).st_blocks and os.path.exists(in_vault(path))


def restore(path):
    """A file that is marked .dropped loses its first restore, with no word."""
    original = in_vault(path)
    if has(original, "dropped"):
        os.unlink(f"{original}.dropped")
    elif is_released(path) and not has(original, "stalled"):
        facts = os.stat(path)
        is_read = read(original, path)
        os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        return is_read
    return True
