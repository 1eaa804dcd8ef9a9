#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 50
# lab: --nodes rnic-roce,rnic-roce
#
# What the peer of a RoCE adapter sees of each fault, and the programs that need two such adapters
# or are slow on rxe. Node 0 serves, and has the faults unless they are the requester's.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

counter() { rnic-ctl counters | sed -n "s/^$1 //p"; }
has_counted() { (($(counter "$1") > $2)); }

# interrupt NAME STATUS NODE FAULT...: node 1 reads without end, until FAULT on NODE gives it that
# ibv_wc_status.
interrupt() {
	local command=(timeout 100 ib_read_bw -d "$RNIC_DEV" -x "$GID" -F -N -e -t 1 -s 64 -n 100000000 -p $((PORT += 1)))
	local reader requests
	if ((RNIC_NODE == SERVER_NODE)); then
		"${command[@]}" &>"$SCRATCH/reader" &
		retry 60 listens_tcp
		barrier listening
	else
		requests=$(counter work_requests)
		barrier listening
		"${command[@]}" "$SERVER_ADDRESS" &>"$SCRATCH/reader" &
		retry 60 has_counted work_requests $((requests + 20)) || echo "not ok $1: the reads begin"
	fi
	reader=$!
	barrier reading
	((RNIC_NODE != $3)) || check "$1 is injected" "${@:4}"
	on_client check_fails "$1 gives the reader status $2" "Failed status $2:" outcome $reader
	barrier failed
	on_server kill $reader 2>/dev/null
	on_server wait $reader
}
outcome() {
	wait "$1" || fail_with cat "$SCRATCH/reader"
}

# recovers NAME COMMAND...: after COMMAND on the server, new connections work.
recovers() {
	(($# == 1)) || on_server check "$1 ends" "${@:2}"
	check "the port is active after $1" is_active
	barrier recovered
	SETTING="after $1" roce_rping
}

reset_connection() { rnic-ctl reset-connection "$(rnic-ctl list | sed -En 's/^qp ([0-9]{2,}|[2-9]) .*/\1/p')"; }
restarts() { dmesg | grep -c 'has been restarted'; }
has_restarted() { (($(restarts) > $1)); }
# until_restarted FAULT: waits for the driver too, or `is_active` could see the old device.
until_restarted() {
	local before
	before=$(restarts)
	rnic-ctl "$@" && retry 60 has_restarted "$before"
}

use_mtu 9000
serve_from 0 4
roce_mckey
roce_pingpong srq
roce_nfs

on_client rnic-ctl corrupt-crc
SETTING='with a wrong ICRC' roce_perftest send
on_server check_output 'the wrong ICRC is counted' '^1$' counter crc_errors
on_client check 'its packet is sent again' has_counted retransmits 0

on_client rnic-ctl wire loss --kind response --nth 20
on_client rnic-ctl delay 1000
SETTING='with a delay and a loss' roce_perftest read
on_client check_output 'the loss is counted' '^1$' counter harmed
on_client rnic-ctl clear

retry_exceeded=12
interrupt fail-work 10 1 rnic-ctl fail-work 1 REMOTE_ACCESS_ERROR
interrupt 'link down' $retry_exceeded 0 rnic-ctl link down
recovers 'link down' rnic-ctl link up
if in_tier all; then
	interrupt reset-connection $retry_exceeded 0 reset_connection
	interrupt fatal $retry_exceeded 0 until_restarted fatal
	recovers fatal
	for fault in stall vanish; do
		interrupt $fault $retry_exceeded 0 rnic-ctl $fault
		SETTING="during $fault" plain_tcp
		recovers $fault until_restarted clear
	done
	interrupt kill $retry_exceeded 0 rnic-ctl kill
fi
exit 0
