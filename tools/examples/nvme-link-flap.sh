#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# NVMe over RDMA rides out a link flap, on one node or two:
#
#   tools/rnic-lab run [--nodes rnic,rnic] -- /opt/rnic/src/tools/examples/nvme-link-flap.sh
#
# Node 0 serves a RAM disk. The last node uses it, and loses its link meanwhile.
set -euo pipefail
# shellcheck source=tools/examples/nvme-setup.sh
source "$(dirname "$0")/nvme-setup.sh"
read -ra nodes <<<"$RNIC_PEERS"

((RNIC_NODE != 0)) || nvme_export "$RNIC_ADDR"
((RNIC_NODE == ${#nodes[@]} - 1)) || exit 0

echo '== connect, and start fio'
nvme_discover "${nodes[0]}" >/dev/null
nvme_connect "${nodes[0]}" --reconnect-delay 1 --queue-size 32
nvme_start_load

echo '== take the link down for two seconds'
before=$(nvme_reconnections)
rnic-ctl link down
sleep 2
rnic-ctl link up
nvme_await 'the reconnection' nvme_has_reconnected "$before"
dmesg | grep "nvme $NVME_CONTROLLER:" | tail

echo '== fio has seen no error and no wrong byte'
nvme_await_passes 2
nvme_stop_load
nvme_disconnect
