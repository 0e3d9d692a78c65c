#!/bin/sh
# Three stations at two sites read the same 60 files from one emulated tape library, under three brokers.
# All runs on loopback, and is removed afterwards.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
python=$(dirname "$(realpath "$(command -v samrm)")")/python
work=$(mktemp -d)
cd "$work"
export SAMRM_HOME="$work/saved"
stations="north-1 north-2 south-1" started="" unfinished=""

clean_up() {
    for station in $unfinished; do
        SAMRM_CONFIG=$work/$station.toml samrm cancel 1 > /dev/null 2>&1 || true
    done
    kill $started 2> /dev/null || true
    wait
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

# start NAME COMMAND...: in a session of its own, so that it outlasts Ctrl-C until its project is cancelled
start() {
    name=$1
    shift
    setsid "$@" > "$name.log" 2>&1 &
    started="$started $!"
}

# await NAME...: until each has its socket
await() {
    for name; do
        until [ -S "$name/broker.sock" ] || [ -S "$name/station.sock" ]; do
            for process in $started; do
                kill -0 "$process" 2> /dev/null || { cat ./*.log >&2; exit 1; }
            done
            sleep 0.1
        done
    done
}

# The files name the ports 8470 to 8473. This run takes free ones in their place.
ports=$("$python" -c '
import socket
for n, probe in enumerate([socket.create_server(("127.0.0.1", 0)) for _ in range(4)]):
    print(f"s/:847{n}\\b/:{probe.getsockname()[1]}/")')
for file in "$examples"/*.toml; do
    sed "$ports" "$file" > "${file##*/}"
done
library=$(echo 127.0.0.1:8473 | sed "$ports")

echo path,volume,position > files.csv
for n in $(seq 100 159); do
    volume=V$((n % 6))
    mkdir -p "tape/$volume"
    head -c 100000 /dev/urandom > "tape/$volume/f$n"
    echo "http://$library/data/$volume/f$n,$volume,$n" >> files.csv
done

for site in north south; do
    samrm broker invite $site $site.ticket --broker --config top.toml > /dev/null
done
for station in $stations; do
    samrm broker invite $station $station.ticket --config "${station%-*}.toml" > /dev/null
done

echo "Starting a library, three brokers and three stations."
start library "$python" -m samrm_bs.demo.library library.toml "$library"
start top samrm broker run --config top.toml
await top
for site in north south; do
    start $site samrm broker run --config $site.toml
done
await north south
for station in $stations; do
    start $station samrm station run --config $station.toml
done
await $stations

echo '$ sam-submit --dataset files.csv --wait --each -- ./process {}    # at each station'
printf '#!/bin/sh\nsha256sum < "$1" >> "$SUMS"\n' > process
chmod +x process
submissions="" unfinished=$stations
for station in $stations; do
    SAMRM_CONFIG=$work/$station.toml SUMS=$station.sums \
        sam-submit --dataset files.csv --wait --each -- ./process {} > $station.out 2>&1 &
    submissions="$submissions $!"
done
for submission in $submissions; do
    wait "$submission" || { cat ./*.out >&2; exit 1; }
done
unfinished=""

for broker in top north south; do
    echo "\$ samrm broker status --config $broker.toml"
    samrm broker status --config $broker.toml
done
for file in tape/*/*; do
    sha256sum < "$file"
done | sort > sums
for station in $stations; do
    sort $station.sums | cmp - sums
done
echo "Each station has all 60 checksums right. The library made $(grep -c ' mount ' library.log) mounts of its 6 tapes."
