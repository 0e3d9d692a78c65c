#!/bin/sh
# XRootD's prepare plug-in calls: [-p N] -- ID VERB PATH...
top=${0%/*}
[ "$1" = -p ] && priority=$2
while [ "$1" != -- ]; do shift; done
id=$2 verb=$3
shift 3
echo "$verb" >> "$top/calls"
[ "$verb" = stage ] && echo "$priority" >> "$top/priorities"
case $verb in
stage) sleep 0.1; for path; do [ -e "$top/$path.dropped" ] || chmod 400 "$top/$path"; done ;;
evict) for path; do chmod 0 "$top/$path"; done ;;
query)
    printf '{"request_id": "%s", "responses": [' "$id"
    for path; do
        exists=false online=false
        [ -e "$top/$path" ] && exists=true
        [ -r "$top/$path" ] && online=true
        printf '%s{"path": "%s", "path_exists": %s, "online": %s, "requested": true, "error_text": ""}' \
            "$comma" "$path" $exists $online
        comma=,
    done
    printf ']}'
    ;;
esac
exit 0
