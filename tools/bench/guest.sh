#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guests' half of rnic-bench. Each argument is a job: one of the functions below with its
# arguments. A job prints lines of `FIELD VALUE`, which become `result JOB-NUMBER FIELD VALUE`.
# `probe NAME` asks the host to measure something, and the host answers with a file of that name.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh
# shellcheck source=tools/examples/nvme-setup.sh
source /opt/rnic/src/tools/examples/nvme-setup.sh
SERVER_NODE=$((NODES - 1))

# report tcp|cm HEADING COMMAND...: runs both sides, and prints the client's rows below HEADING.
report() {
	twins "${*:3}" "$1" '^' "$2" "${@:3}" -p "$PORT" >"$SCRATCH/verdict"
	grep -A 100 '^not ok' "$SCRATCH/verdict" >&2 && return
	((RNIC_NODE != 0)) || sed -n "/$2/,\$ { /^ *[0-9]/p }" "$SCRATCH/client"
}

# measure COMMAND...: prints the row of perftest's report, on the client's node.
measure() { report cm '#bytes' "$@" -R -F -d "$RNIC_DEV"; }

# bandwidth OPERATION BYTES [VARIABLE=VALUE]. A slow device takes long to drain a deep queue of
# large messages. A rate of zero is no result: perftest has failed to measure its clock.
bandwidth() {
	measure env "${@:3}" "ib_$1_bw" -s "$2" -D 2 -t $(($2 > 65536 ? 16 : 128)) |
		awk '$2 == 0 || $5 > 0 { print "mib_per_s", $4; print "messages_per_s", $5 * 1e6 }'
}

without_provider() { bandwidth "$@" LD_PRELOAD="$PWD/nothing.so"; }

# lossy PERCENT JOB...: node 0 loses that much, of what it sends and of what it receives.
lossy() {
	((RNIC_NODE != 0)) || rnic-ctl wire loss "$1%" >&2 || return
	"${@:2}"
	((RNIC_NODE != 0)) || rnic-ctl wire clear >&2
}

percentiles() { awk '{ print "median_us", $5; print "p99_us", $8 }'; }

# latency OPERATION BYTES
latency() { measure "ib_$1_lat" -s "$2" -n $(($2 > 8192 ? 20 + (8 << 20) / $2 : 1000)) | percentiles; }

datagram_latency() {
	report tcp '#bytes' ib_send_lat -c UD -s "$1" -n 1000 -x "$RNIC_GID" -F -d "$RNIC_DEV" | percentiles
}

# ucx TEST BYTES. Its UD fails on rxe, so it connects over TCP: see Documentation/other-software.rst.
ucx() {
	local count=1000
	[[ $RNIC_KIND != rxe ]] || (($2 < 8192)) || count=20
	UCX_TLS=rc_verbs,tcp:aux UCX_IB_GID_INDEX=$RNIC_GID \
		report tcp iterations ucx_perftest -P 0 -f -v -t "$1" -s "$2" -n $count -w $((count / 10)) |
		awk -F , '{ print "median_us", $2; print "mib_per_s", $6 }'
}

interrupts() { awk '/rnic/ { for (i = 2; $i ~ /^[0-9]+$/; i++) sum += $i } END { print sum + 0 }' /proc/interrupts; }

# nvme_load PATTERN BLOCK-SIZE [OPTION...]. The options are those of `nvme connect`. With a queue for
# each CPU, the speed would depend on whether fio happens to run where its completions do.
nvme_load() {
	local before
	[[ -e $nvmet/ports/1 ]] || nvme_export "$RNIC_ADDR"
	nvme_connect "$RNIC_ADDR" --nr-io-queues 1 "${@:3}" >/dev/null || return
	before=$(interrupts)
	fio --name=bench --filename="/dev/$NVME_DISK" --direct=1 --ioengine=libaio --iodepth=16 \
		--rw="$1" --bs="$2" --time_based --runtime=3 --ramp_time=1 --thread --minimal |
		awk -F ';' '$5 == "0" { print "iops", $8 + $49; print "mib_per_s", ($7 + $48) / 1024 }'
	awk -v count=$(($(interrupts) - before)) '{ print "interrupts", count / ($1 + $5) }' "/sys/block/$NVME_DISK/stat"
	nvme_disconnect >/dev/null
}

# The same with the kernel's loop transport, which calls the target directly and copies nothing.
nvme_loop() {
	local port=$nvmet/ports/2
	[[ -e $nvmet/ports/1 ]] || nvme_export "$RNIC_ADDR"
	if [[ ! -e $port ]]; then
		modprobe nvme-loop && mkdir "$port" || return
		echo loop >"$port/addr_trtype"
		echo "$RNIC_ADDR" >"$port/addr_traddr"
		ln -s "$nvmet/subsystems/$NVME_SUBSYSTEM" "$port/subsystems"
	fi
	nvme_load "$@" --transport loop
}

# Keeps every CPU busy, as a polling program does, while the host measures its own limits.
spin() {
	local cpu spinners=()
	for ((cpu = $(nproc); cpu > 0; cpu--)); do
		while :; do :; done &
		spinners+=($!)
	done
	barrier spin
	((RNIC_NODE != 0)) || echo 'probe limits'
	retry 120 test -e limits
	kill "${spinners[@]}"
}

# Each rdma_cm id has a descriptor.
scale() { ulimit -n 16384 && rnic-scale "$1"; }

# Counts what a busy data path costs between the program's two marks.
data_path() {
	strace --follow-forks --output="$SCRATCH/trace" rnic-scale data-path &&
		awk '/"end/ { print "system_calls", NR - start - 1 } /"start/ { start = NR }' "$SCRATCH/trace"
}

number=0
for job; do
	# shellcheck disable=SC2086 # A job is a list of words.
	$job | while read -r field value; do
		if [[ $field == probe ]]; then
			echo "probe $number $value"
		elif [[ $value ]]; then
			echo "result $number $field $value"
		fi
	done
	number=$((number + 1))
	PORT=$((PORT + 1))
done
