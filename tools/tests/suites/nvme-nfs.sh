# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The storage examples, and NVMe through a lost connection and a closed listener. They share
# boots to save time. Nodes of different kinds take turns to serve, unless an argument names one.
#
# seconds: 50
# lab: --nodes rnic,rnic
# tier: all
# lab: --nodes rnic --cpus 2
# lab: --nodes rnic-roce,rnic-roce
# seconds: 120
# lab: --nodes rnic,siw --timeout 900

# shellcheck source=tools/tests/lib.sh
source /opt/rnic/src/tools/tests/lib.sh
examples=/opt/rnic/src/tools/examples
# shellcheck source=tools/examples/nvme-setup.sh
source $examples/nvme-setup.sh

# Several queues, five fio jobs without an error, and the last step.
nvme_output='has ([2-9]|[1-9][0-9]+) I/O queues(.*err= 0){5}.*is intact.*disconnected 1 controller'
# Nine digits: the 100 MiB crossed the connection both ways, and came from no cache.
nfs_output='proto=rdma.*checksums match.1[0-9]{8} bytes went to the server and 1[0-9]{8} came back'

start_load() {
	reconnections=$(nvme_reconnections)
	nvme_connect "$1" --reconnect-delay 1 --queue-size 32 && nvme_start_load
}

# The second pass after a reconnection starts when the interrupted one has been verified.
load_goes_on() {
	retry 60 nvme_has_reconnected "$reconnections" && nvme_await_passes 2 || return
	reconnections=$(nvme_reconnections)
}

finish_load() {
	local status=0
	load_goes_on || status=1
	nvme_stop_load || status=1
	nvme_disconnect && return $status
}

is_recovering() { [[ $(dmesg) == *'starting error recovery'* ]]; }

# RoCE outlives a short outage, so there the link stays down until the client has noticed.
cut_link() {
	((RNIC_NODE != 0)) || check "the link goes down, $1" rnic-ctl link down
	if [[ $(kind 0) == rnic-roce ]]; then
		on_client check "nvme runs out of retries, $1" retry 60 is_recovering
		barrier noticed
	fi
	((RNIC_NODE != 0)) || check "the link comes back, $1" rnic-ctl link up
}

close_listener() {
	local listeners=(rdma resource show cm_id state LISTEN)
	[[ $("${listeners[@]}") == *':4420 '* ]] && nvme_close_port && lacks ':4420 ' "${listeners[@]}"
}

# siw returns ECONNREFUSED from the call, where rnic sends an event.
declare -A rejection=([rnic]='Connect rejected' [rnic-roce]='Connect rejected'
	[siw]='rdma_connect_locked failed (-111)')
rejections() { dmesg | grep -cF "nvme $NVME_CONTROLLER: ${rejection[$(kind "$RNIC_NODE")]}"; }
is_rejected() { (($(rejections) > $1)); }

# These need `server` and `client`.
on_server() { ((RNIC_NODE != server)) || "$@"; }
on_client() { ((RNIC_NODE != client)) || "$@"; }

# Serves from node $1.
serve_from() {
	local server=$1 client=$((($1 + 1) % NODES)) name rejected
	name="$(kind "$client") to $(kind "$server")"
	((NODES > 1)) || name='one guest'
	if ((RNIC_NODE == client)); then
		check_output "nvme example, $name" "$nvme_output" $examples/nvme.sh "$server"
		check "nvme load starts, $name" start_load "$(peer "$server")"
	else
		check "nvme target starts, $name" $examples/nvme.sh "$server"
	fi
	barrier loaded
	cut_link "$name"
	on_client check "nvme reconnects, $name" load_goes_on

	((RNIC_NODE != client)) || rejected=$(rejections)
	barrier reconnected
	on_server check "the listener closes under load, $name" close_listener
	on_client check "nvme is turned away, $name" retry 60 is_rejected "$rejected"
	barrier rejected
	on_server check "the listener opens again, $name" nvme_open_port

	if ((RNIC_NODE == client)); then
		check_output "nvme reconnects and verifies, $name" 'err= 0' finish_load
		check_output "nfs example, $name" "$nfs_output" $examples/nfs.sh "$server"
	else
		check "nfs server starts, $name" $examples/nfs.sh "$server"
	fi
	barrier served
}

serve_from "${1:-0}"
[[ $# == 1 || $(kind 0) == "$(kind $((NODES - 1)))" ]] || serve_from 1
