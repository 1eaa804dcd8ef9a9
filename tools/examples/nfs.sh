#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# NFS over RDMA, on one node or two:
#
#   tools/rnic-lab run [--nodes rnic,rnic] -- /opt/rnic/src/tools/examples/nfs.sh [SERVER]
#
# Node SERVER, by default 0, exports a tmpfs. The next node, or the only one, mounts it.
set -euo pipefail
# shellcheck source=tools/examples/nfs-setup.sh
source "$(dirname "$0")/nfs-setup.sh"
read -ra nodes <<<"$RNIC_PEERS"
server=${1:-0}
[[ $server == [0-9] && -v nodes[server] ]] || { echo "$0: there is no node '$server'" >&2 && exit 2; }
modprobe rpcrdma

((RNIC_NODE != server)) || nfs_export
((RNIC_NODE == (server + 1) % ${#nodes[@]})) || exit 0

echo '== make a tree of small files and one of 100 MiB'
tree=$(mktemp -d)
cd "$tree"
mkdir small
# Repeating a block of prime length is quick, and data in the wrong place still shows.
head -c 1048583 /dev/urandom >block
head -c 70000 block | split --bytes 3001 - small/
for size in 0 1 1023 4096 65537; do head -c "$size" block >"small/$size"; done
blocks=()
for _ in {1..100}; do blocks+=(block); done
cat "${blocks[@]}" >large
truncate --size 100M large
written=$(cksum large small/*)

echo '== mount'
folder=$(mktemp -d)
# It keeps trying for a minute, as the server may not be up yet.
mount -t nfs -o vers=4.2,proto=rdma,port=20049,retry=1 "${nodes[server]}:/" "$folder"
grep -F "$folder" /proc/mounts

echo '== write, drop the caches, and read back'
cp -r large small "$folder"
sync
echo 3 >/proc/sys/vm/drop_caches
read=$(cd "$folder" && cksum large small/*)
diff <(echo "$written") <(echo "$read")
echo 'the checksums match'
awk '$1 == "bytes:" { print $7, "bytes went to the server and", $6, "came back" }' /proc/self/mountstats

echo '== unmount'
cd /
rm -r "$tree" "$folder"/{large,small}
umount "$folder"
