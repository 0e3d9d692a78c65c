#!/bin/sh
# A site hook for samrm-bs, written by "samrm hooks". It tells the station that a job has begun or
# ended, so that the files of a killed job are freed at once and not at the next poll.
#
# A failing or slow hook can drain a node, stop a queue or requeue the job. So the call runs detached,
# where the system lets it, with a time limit, and this script ends with 0, whatever else happens.
trap 'exit 0' EXIT HUP INT TERM PIPE
PATH=/usr/bin:/bin
@LIBRARIES@
# This process group may be killed when the script ends, so the new session must exist before then.
setsid --wait sh -c 'timeout -s KILL 10 "$@"@DETACHED@' sh @CALL@ </dev/null >/dev/null 2>&1
exit 0
