#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# NVMe multipath fails over between two adapters:
#
#   tools/rnic-lab run --nodes rnic,rnic --adapters 2 -- /opt/rnic/src/tools/examples/nvme-multipath.sh
#
# Node 0 serves a RAM disk on both of its adapters. The last node uses it, and loses each in turn.
set -euo pipefail
# shellcheck source=tools/examples/nvme-setup.sh
source "$(dirname "$0")/nvme-setup.sh"
read -ra nodes <<<"$RNIC_PEERS"
read -ra controls <<<"$RNIC_CONTROLS"
targets=(198.18.1.1 198.19.1.1)
((${#controls[@]} > 1)) || { echo 'this needs --adapters 2' >&2 && exit 2; }

if ((RNIC_NODE == 0)); then
	nvme_export "${targets[0]}"
	nvme_add_port 2 "${targets[1]}"
fi
((RNIC_NODE == ${#nodes[@]} - 1)) || exit 0

echo '== connect over both adapters, and start fio'
for target in "${targets[@]}"; do
	nvme_discover "$target" >/dev/null
	nvme_connect "$target" --reconnect-delay 1 --queue-size 32
done
nvme_start_load

# path_is ADDRESS STATE-PATTERN
path_is() { nvme list-subsys | grep -E "traddr=$1,.* $2"; }

for adapter in 0 1; do
	echo "== fio goes on without adapter $adapter"
	rnic-ctl --socket "${controls[adapter]}" link down
	# An idle path learns of it from its keep-alive.
	nvme_await 'the loss' path_is "${targets[adapter]}" '(resetting|connecting)'
	nvme_await_passes 2
	rnic-ctl --socket "${controls[adapter]}" link up
	nvme_await 'the reconnection' path_is "${targets[adapter]}" live
done

echo '== fio has seen no error and no wrong byte'
nvme_stop_load
nvme_disconnect
