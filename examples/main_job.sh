#!/bin/sh
# 300 files on 10 emulated tapes, a cache that holds 40, and a program to run on each.
# The jobs go to Slurm if this host is set up for it, and otherwise run here.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d "$HOME/samrm-example.XXXXXX")  # in the home, which workers can see
cd "$work"
export SAMRM_CONFIG="$work/station.toml" SAMRM_HOME="$work/saved"
cp "$examples/emulated.toml" station.toml

for n in $(seq 100 399); do
    mkdir -p "tape/V$((n % 10))"
    head -c 100000 /dev/urandom > "tape/V$((n % 10))/f$n"
done
{ echo path; find tape -type f | shuf; } > files.csv
mkdir out
printf '#!/bin/sh\nsha256sum < "$1" > "out/${1##*/}.sha256"\n' > process
chmod +x process

setsid samrm station run 2> station.log &
trap 'samrm cancel 1 > /dev/null 2>&1 || true; samrm station stop; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
until [ -S state/station.sock ]; do
    kill -0 $! 2> /dev/null || { cat station.log >&2; exit 1; }
    sleep 0.1
done

echo '$ sam-submit --dataset files.csv --jobs 8 --wait --each -- ./process {}'
sam-submit --dataset files.csv --jobs 8 --wait --each -- ./process {}
echo '$ samrm status'
samrm status
for file in tape/*/*; do
    sha256sum < "$file" | cmp - "out/${file##*/}.sha256"
done
echo "All 300 checksums are right."
