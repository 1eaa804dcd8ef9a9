# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# NVMe over RDMA, as functions to source in a guest. They expect `set -e`, and work on any RDMA
# device.

NVME_SUBSYSTEM=nqn.2014-08.org.example:ram
NVME_HOST=(--hostnqn "nqn.2014-08.org.example:node$RNIC_NODE"
	--hostid "00000000-0000-4000-8000-00000000000$((RNIC_NODE + 1))")
nvmet=/sys/kernel/config/nvmet
nvme_port=$nvmet/ports/1

# nvme_export ADDRESS [MIB]: serves a RAM disk at this node's ADDRESS.
nvme_export() {
	local subsystem=$nvmet/subsystems/$NVME_SUBSYSTEM
	modprobe brd rd_nr=1 rd_size=$((${2:-64} * 1024))
	modprobe nvmet-rdma
	mkdir "$subsystem" "$subsystem/namespaces/1"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo /dev/ram0 >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	nvme_add_port 1 "$1"
}

# nvme_add_port NUMBER ADDRESS: serves the disk there too.
nvme_add_port() {
	local nvme_port=$nvmet/ports/$1
	mkdir "$nvme_port"
	echo rdma >"$nvme_port/addr_trtype"
	echo 4420 >"$nvme_port/addr_trsvcid"
	nvme_listen "$2"
}

# nvme_listen ADDRESS: opens the port, which must be closed, at that IPv4 or IPv6 address.
nvme_listen() {
	local family=ipv4
	[[ $1 != *:* ]] || family=ipv6
	echo $family >"$nvme_port/addr_adrfam"
	echo "$1" >"$nvme_port/addr_traddr"
	nvme_open_port
}

nvme_open_port() { ln -s "$nvmet/subsystems/$NVME_SUBSYSTEM" "$nvme_port/subsystems"; }

# Stops listening, and drops every connection.
nvme_close_port() { rm "$nvme_port/subsystems/$NVME_SUBSYSTEM"; }

# nvme_await WHAT COMMAND...: repeats COMMAND until it succeeds, for a minute at most.
nvme_await() {
	local deadline=$((SECONDS + 60))
	until "${@:2}"; do
		if ((SECONDS > deadline)); then
			echo "gave up waiting for $1" >&2
			return 1
		fi
		sleep 0.2
	done
}

# nvme_discover ADDRESS: lists what the target offers, once it is up.
nvme_discover() {
	modprobe nvme-rdma
	nvme_await "a target at $1" nvme discover "${NVME_HOST[@]}" --transport rdma --traddr "$1"
}

# nvme_connect ADDRESS [OPTION...]: sets NVME_CONTROLLER and NVME_DISK, such as nvme0 and nvme0n1.
# The options are those of `nvme connect`.
nvme_connect() {
	modprobe nvme-rdma
	nvme connect "${NVME_HOST[@]}" --transport rdma --traddr "$1" --nqn "$NVME_SUBSYSTEM" "${@:2}"
	nvme_await 'the disk' nvme_find_disk
}

# shellcheck disable=SC2034 # The caller uses them.
nvme_find_disk() {
	local folder disks controllers
	for folder in /sys/class/nvme-subsystem/*; do
		# Without multipath support the disk lies under its controller.
		disks=("$folder"/nvme*n1 "$folder"/nvme*/nvme*n1) controllers=("$folder"/nvme*/cntlid)
		[[ -e ${disks[0]} ]] || disks=("${disks[@]:1}")
		NVME_DISK=${disks[0]##*/}
		NVME_CONTROLLER=${controllers[0]%/cntlid}
		NVME_CONTROLLER=${NVME_CONTROLLER##*/}
		[[ $(<"$folder/subsysnqn") == "$NVME_SUBSYSTEM" && -b /dev/$NVME_DISK ]] && return
	done 2>/dev/null
}

nvme_disconnect() { nvme disconnect --nqn "$NVME_SUBSYSTEM"; }

# nvme_start_load: writes and verifies the disk's first 2 MiB over and over, in the background.
nvme_start_load() {
	nvme_load_folder=$(mktemp -d)
	# Not libaio: a disk that is being removed reads as empty, and fio would verify a stale buffer.
	fio --name=load --filename="/dev/$NVME_DISK" --direct=1 --ioengine=psync --thread \
		--numjobs=8 --size=256k --offset_increment=256k --group_reporting --exitall_on_error \
		--rw=randwrite --bs=32k --loops=1000000 --verify=crc32c --verify_fatal=1 \
		--verify_state_save=0 --aux-path="$nvme_load_folder" &>"$nvme_load_folder/log" &
	nvme_load=$!
	nvme_await_passes 1
}

# nvme_await_passes COUNT: waits until the load has read back that many times 2 MiB more.
nvme_await_passes() {
	local stat
	read -ra stat <"/sys/block/$NVME_DISK/stat" &&
		nvme_await 'the load' nvme_has_read $((stat[2] + $1 * 4096)) && kill -0 "$nvme_load"
}

nvme_has_read() {
	local stat
	read -ra stat <"/sys/block/$NVME_DISK/stat" && ((stat[2] >= $1)) || ! kill -0 "$nvme_load"
}

# nvme_stop_load: prints fio's errors, and fails if there were any.
nvme_stop_load() {
	# Not --trigger-file, on which fio saves the state of running threads, and may crash.
	kill "$nvme_load" 2>/dev/null || true
	local status=0
	wait "$nvme_load" || status=$?
	grep -E 'err=|error|verify|issued' "$nvme_load_folder/log"
	# The signal makes its status 128.
	((status == 0 || status == 128)) && grep -q 'err= 0:' "$nvme_load_folder/log"
}

# nvme_reconnections: prints how often the kernel has reconnected a controller.
nvme_reconnections() { dmesg | grep -c 'nvme.*: Successfully reconnected' || true; }

# nvme_has_reconnected COUNT: whether it has done so more than COUNT times.
nvme_has_reconnected() { (($(nvme_reconnections) > $1)); }
