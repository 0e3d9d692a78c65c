#!/bin/bash
# Install the storage servers and clients that the tests use (as root). Nothing is started.
set -euo pipefail
packages=(xrootd-server xrootd-server-plugins xrootd-client python3-gfal2 gfal2-plugin-http)
[ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed)" = "${#packages[@]}" ] && exit
export DEBIAN_FRONTEND=noninteractive
apt=(apt-get -o DPkg::Lock::Timeout=900 -y --no-install-recommends)
"${apt[@]}" install "${packages[@]}" || { "${apt[@]}" update && "${apt[@]}" install "${packages[@]}"; }
