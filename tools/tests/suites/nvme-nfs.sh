# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The storage examples, and NVMe through a lost connection. They share boots to save time.
#
# lab: --nodes rnic --cpus 2
# lab: --nodes rnic,rnic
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

sectors_read() {
	local stat
	read -ra stat <"/sys/block/$NVME_DISK/stat"
	echo "${stat[2]}"
}

has_read() { (($(sectors_read) >= $1)) || ! kill -0 "$load"; }

# Waits until the load has verified the whole of its 2 MiB this many more times.
passes() { retry 120 has_read $(($(sectors_read) + $1 * 4096)) && kill -0 "$load"; }

start_load() {
	nvme_connect "$1" --reconnect-delay 1 --queue-size 32 || return
	fio --name=load --filename="/dev/$NVME_DISK" --direct=1 --ioengine=libaio --iodepth=16 \
		--rw=randwrite --bs=32k --size=2m --loops=1000000 --thread --verify=crc32c \
		--verify_fatal=1 --verify_state_save=0 --trigger-file="$SCRATCH/stop" &>"$SCRATCH/load" &
	load=$!
	passes 1
}

has_reconnected() { [[ $(dmesg) == *"$NVME_CONTROLLER: Successfully reconnected"* ]]; }

# The second pass after the reconnection starts when the interrupted one has been verified.
finish_load() {
	local status=0
	retry 120 has_reconnected && passes 2 || status=1
	: >"$SCRATCH/stop"
	wait "$load" || status=1
	cat "$SCRATCH/load"
	nvme_disconnect && return $status
}

cut() { nvme_close_port && nvme_open_port; }

# Serves from node $1. Its client reports the results.
serve_from() {
	local server=$1 client=$((($1 + 1) % NODES)) name
	name="$(kind "$client") to $(kind "$server")"
	((NODES > 1)) || name='one guest'
	if ((RNIC_NODE == client)); then
		check_output "nvme example, $name" "$nvme_output" $examples/nvme.sh "$server"
		check "nvme load starts, $name" start_load "$(peer "$server")"
	else
		check "nvme target starts, $name" $examples/nvme.sh "$server"
	fi
	barrier loaded
	((RNIC_NODE != server)) || check "nvme target drops its connections, $name" cut
	if ((RNIC_NODE == client)); then
		check_output "nvme reconnects and verifies, $name" 'err= 0' finish_load
		check_output "nfs example, $name" "$nfs_output" $examples/nfs.sh "$server"
	else
		check "nfs server starts, $name" $examples/nfs.sh "$server"
	fi
	barrier served
}

serve_from 0
[[ $(kind 0) == "$(kind $((NODES - 1)))" ]] || serve_from 1
