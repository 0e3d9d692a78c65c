"""Runs `hsi -q "in FILE"` for `ls -P` and `get`, on standard error. The lab's `gives-up` ends it at an error."""

import functools
import os
import shlex
import sys

from tape import WORDS, complain, in_vault, is_set, log, read

with open(WORDS[-1].removeprefix("in ")) as file:
    commands = [shlex.split(line) for line in file]
log("hsi", *commands)
if is_set("down"):
    complain("*** Unable to set up communication to HPSS")
    sys.exit(69)


@functools.cache
def places(folder):
    return {name: place for place, name in enumerate(sorted(os.listdir(folder)))}


def list_file(path, original):
    if os.path.isdir(original):
        complain(f"DIRECTORY\t{path}")
        return
    folder, name = os.path.split(original)
    facts, place = os.stat(original), places(folder)[name]
    volumes = f"{os.path.basename(folder):0<6}00,COPY0100"
    position = f"{place // 4 + 1}+{place % 4 * 4096}"
    times = f"04/27/2013\t15:19:08\t09/12/2013\t10:04:{facts.st_mtime_ns}"
    complain(f"FILE\t{path}\t{facts.st_size}\t{facts.st_size}\t{position}\t{volumes}\t12\t0\t1\t{times}")


def error_of(verb, *words):
    path, original = words[-1], in_vault(words[-1], "/data")
    if not os.path.exists(original):
        return f"*** {verb}: No such file or directory [-2: HPSS_ENOENT]\n    {path}"
    if verb == "ls":
        return list_file(path, original)
    local = os.path.abspath(words[0])
    try:
        if not read(original, local):
            return "*** get: Error -5 on transfer"
    except OSError as error:
        return f"*** get: {error.strerror}\n    {local}"
    return complain(f"get  '{local}' : '{path}' (2013/04/27 15:19:08 {os.path.getsize(local)} bytes, 9.4 KBS )")


code = 0
for command in commands:
    if error := error_of(*command):
        complain(error)
        code = 64
        if is_set("gives-up"):
            break
sys.exit(code)
