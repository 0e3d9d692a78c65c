"""Reads a list as Enstore's encp does: it checks all first, makes empty outputs, and stops at a failure."""

import os
import sys

from tape import WORDS, complain, has, in_vault, is_set, log, read

log("encp", *WORDS)
*sources, folder = [os.path.expandvars(word) for word in WORDS if not word.startswith("--")]
everything, unfinished = list(sources) if len(sources) > 1 else sources[0], []


def report(status, detail, infile=everything, outfile=folder, label=""):
    times = "".join(f"{name}=0.00\n" for name in ("TRANSFER_TIME", "SEEK_TIME", "MOUNT_TIME", "QWAIT_TIME", "TIME2NOW"))
    fields = f"FILESIZE=\nLABEL={label}\nLOCATION=\nDRIVE=\nDRIVE_SN=\n{times}CRC="
    print(f"INFILE={infile}\nOUTFILE={outfile}\n{fields}\nSTATUS={status}\n", flush=True)
    complain(detail)


def refuse(*words, **fields):
    report(*words, **fields)
    sys.exit(1)


def copy_of(source):
    return f"{folder}/{os.path.basename(source)}"


def layer(source):
    try:
        with open("{}/.(use)(4)({})".format(*os.path.split(source))) as lines:
            return lines.read().split("\n")
    except OSError:
        refuse("OS ERROR", f"ENOENT: [ ERRNO 2 ] No such file or directory: {source}")


if is_set("down"):
    refuse("TIMEDOUT", "configuration_server")
layers = {source: layer(source) for source in sources}
sources.sort(key=lambda source: layers[source][:2])
for volume in {lines[0] for lines in layers.values()}:
    if is_set(f"{volume}.noaccess"):
        refuse("NOACCESS", f"Volume {volume} is marked NOACCESS.", label=volume)
if len(set(map(copy_of, sources))) < len(sources):
    refuse("USERERROR", "Duplicate file entry", sources[-1], copy_of(sources[-1]))
disk, wanted = os.statvfs(folder), sum(int(lines[2]) for lines in layers.values())
if (free := disk.f_bavail * disk.f_frsize) < wanted:
    refuse(
        "USERERROR", f"Disk is full.  {free} bytes available for {wanted} requested.", sources[-1], copy_of(sources[-1])
    )
for source in sources:
    open(copy_of(source), "x").close()
    unfinished.append(source)
for source in sources:
    if has(in_vault(source), "unanswered"):
        report("TOO MANY RETRIES", "('NET_ERROR', 'Connection reset by peer')", source, copy_of(source))
        break
    if not read(in_vault(source), copy_of(source)):
        report("TOO MANY RETRIES", "('READ_ERROR', 'medium error')", source, copy_of(source), layers[source][0])
        break
    unfinished.remove(source)
    if "--verbose=1" in WORDS:
        print(f"Transfer {source} -> {copy_of(source)}:\n\t{layers[source][2]} bytes copied", flush=True)
report("ok", f"{'Error after' if unfinished else 'Completed'} transferring {len(sources)} files")
for source in unfinished:
    os.unlink(copy_of(source))
sys.exit(bool(unfinished))
