#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# NVMe over RDMA, on one node or two:
#
#   tools/rnic-lab run [--nodes rnic,rnic] -- /opt/rnic/src/tools/examples/nvme.sh [TARGET]
#
# Node TARGET, by default 0, serves a RAM disk. The next node, or the only one, uses it.
set -euo pipefail
# shellcheck source=tools/examples/nvme-setup.sh
source "$(dirname "$0")/nvme-setup.sh"
read -ra nodes <<<"$RNIC_PEERS"
target=${1:-0}
[[ $target == [0-9] && -v nodes[target] ]] || { echo "$0: there is no node '$target'" >&2 && exit 2; }
address=${nodes[target]}

((RNIC_NODE != target)) || nvme_export "$address"
((RNIC_NODE == (target + 1) % ${#nodes[@]})) || exit 0

echo '== discover'
nvme_discover "$address" | grep -F "$NVME_SUBSYSTEM"

echo '== connect'
# There is a queue for each CPU. Write queues come on top, so even one CPU has several.
nvme_connect "$address" --nr-write-queues 2 --queue-size 32
disk=/dev/$NVME_DISK
echo "$disk has $(($(<"/sys/class/nvme/$NVME_CONTROLLER/queue_count") - 1)) I/O queues"

echo '== write and verify, from 512 B to 1 MiB'
fio --filename="$disk" --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --thread \
	--verify=crc32c --verify_fatal=1 --verify_state_save=0 --stonewall \
	--name=512B --bs=512 --size=32k \
	--name=4KiB --bs=4k --size=256k \
	--name=68KiB --bs=68k --size=1088k \
	--name=1MiB --bs=1m --size=4m \
	--name=mixed --bsrange=512-1m --size=4m | grep 'err='

echo '== a file system'
folder=$(mktemp -d)
mkfs.ext4 -q -F -E nodiscard,lazy_journal_init "$disk" 16m
mount "$disk" "$folder"
cp /usr/bin/bash "$folder"
umount "$folder"

echo '== reset the controller'
nvme reset "/dev/$NVME_CONTROLLER"
mount "$disk" "$folder"
cmp /usr/bin/bash "$folder/bash"
umount "$folder"
echo 'the file is intact'

echo '== disconnect'
nvme_disconnect
[[ ! -e $disk ]]
