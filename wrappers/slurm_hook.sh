#!/bin/sh
# Slurm site hook for samrm-bs, written by "samrm hooks slurm". It tells the station that a job has
# begun or ended, so that the files of a killed job are freed at once and not at the next poll.
#
# A failing or slow Prolog or Epilog drains its node. So the call runs detached, with a time limit,
# and this script ends at once with 0, whatever else happens.
trap 'exit 0' EXIT HUP INT TERM PIPE
PATH=/usr/bin:/bin
@LIBRARIES@
# Slurm kills this process group when the script ends, so the new session must exist before then.
setsid --wait sh -c 'timeout -s KILL 10 "$@" &' sh @CALL@ "$SLURM_JOB_ID" "$SLURM_JOB_UID" </dev/null >/dev/null 2>&1
exit 0
