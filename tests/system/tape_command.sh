#!/bin/sh
# The fetch command of the tests' command store: LAB SOURCE DEST. It logs each read, with the bytes that the
# cache then holds, and injects the faults that files in LAB ask for.
lab=$1 source=$2 dest=$3
while [ -e "$lab/tape.stalled" ] && [ -d "$lab" ]; do sleep 0.05; done
if [ -e "$source.unreadable" ]; then echo "medium error on drive 3" >&2; exit 5; fi
cp "$source" "$dest" || exit
if [ -e "$source.corrupt" ]; then printf X | dd of="$dest" conv=notrunc status=none; fi
used=$(find "$lab/cache" -type f -printf '%i %s\n' 2>/dev/null | sort -u | awk '{n += $2} END {print n + 0}')
printf '%s %s\0' "$used" "$source" >> "$lab/reads"
