#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guests' half of the mistakes suite. The adapters look for misuse, and each node works alone.
source /opt/rnic/src/tools/tests/lib.sh

hex='0x[0-9a-f]+'
seen=()

# outcome STATUS COMMAND...: it ends with that status. Prints what the adapter has to say of it.
outcome() {
	local status=0
	"${@:2}" >&2 || status=$?
	rnic-ctl why --clear && ((status == $1))
}

# named PROGRAM STATUS SENTENCE: it is told of in that sentence, and its twin in none.
named() {
	check_output "$RNIC_KIND: $1 is named" "QP [0-9]+ \(${1:0:15}, pid [0-9]+\): $3" outcome "$2" "./$1"
	twin "$1"
}

twin() {
	check_output "$RNIC_KIND: $1 fixed is silent" '^$' outcome 0 "./$1" fixed
	seen+=("$1")
}

# exposed PROGRAM COMPLAINT
exposed() {
	rnic-ctl chaos 1
	check_fails "$RNIC_KIND: $1 is exposed" "$2" "./$1"
	rnic-ctl why --clear >/dev/null
	twin "$1"
	rnic-ctl clear
}

write="refused an RDMA WRITE of [0-9]+ bytes at $hex from [^:]+"
named beyond-region 1 "$write: it ends 2656 bytes beyond region $hex.*failed with REMOTE_ACCESS_ERROR"
named wrong-rkey 1 "$write: there is no key $hex"
named stale-rkey 1 "$write: key $hex was deregistered [0-9.]+ s ago"
named region-rights 1 "$write: region $hex lacks IBV_ACCESS_REMOTE_WRITE"
named qp-rights 1 'refused an RDMA WRITE .*qp_access_flags lack IBV_ACCESS_REMOTE_WRITE'
named other-pd 1 "$write: region $hex is in PD [0-9]+, and not in PD"
named unregistered-buffer 1 "its RDMA WRITE .* its buffer of 6 bytes at $hex is refused: it ends [0-9]+ bytes beyond"
named short-receive 1 'refused a SEND of at least 1000 bytes .*: its receive has room for 100'
named misaligned-atomic 1 'refused an atomic .*no multiple of 8'
named wrong-qp-number 1 'its RDMA WRITE .* failed with RETRY_EXCEEDED: .*its address, number and PSN'

if [[ $RNIC_KIND == rnic-roce ]]; then
	named no-room-for-grh 1 'dropped a datagram of 64 bytes .*room for 64, of which the GRH takes 40'
	named wrong-qkey 1 "dropped the datagram .*its Q_Key is 0x1234, and the QP's is 0x1235"
	named wrong-psn 1 'dropped the RDMA WRITE packet with PSN 0x1f4 .*the QP expects PSN 0xc8'
	named wrong-mtu 1 "dropped the RDMA WRITE .*1024 bytes, and the QP's path MTU is 512"
	named missing-attribute 1 'refused the move from RTR to RTS: it lacks IBV_QP_RNR_RETRY'
	check_fails "$RNIC_KIND: send-in-rtr is refused" 'ibv_post_send: Invalid argument' ./send-in-rtr
	twin send-in-rtr
else
	named wrong-psn 0 "its rq_psn is 0xc8, but its peer's sq_psn is 0x1f4 \[psn]"
	named wrong-mtu 0 "its path MTU is 512, but its peer's is 1024 \[mtu]"
	named missing-attribute 0 'a card would refuse its move from RTR to RTS: it lacks IBV_QP_RNR_RETRY \[attributes]'
	named send-in-rtr 0 'its RDMA WRITE .* was posted in RTR.*\[send-in-rtr]'
fi

named late-receive 0 'a message has arrived before its receive was posted \[late-receive]'
named buffer-reuse 0 'the buffer of its RDMA WRITE .*\[buffer-changed]'
named early-deregistration 0 "region $hex was deregistered while its RDMA WRITE .*\[region-in-use]"
named overlapping-receives 0 "its receive of 64 bytes at $hex overlaps .*\[overlapping-receives]"
named small-cq 0 'CQ [0-9]+ holds 4 completions, but 5 requests .*\[small-cq]'
named too-many-reads 0 "has 2 reads .*max_dest_rd_atomic is 1 \[too-many-reads]"

exposed buffer-reuse 'the wrong data has arrived'
exposed order-across-cqs 'the receive has not completed'
exposed order-across-qps 'the data has not arrived'

[[ $RNIC_KIND == rnic ]] ||
	check 'every example is tested' diff <(printf '%s.c\n' common "${seen[@]}" | sort -u) <(printf '%s\n' *.c | sort)

check "$RNIC_KIND: a program is traced" rnic-ctl trace "$RNIC_KIND.json" -- ./order-across-cqs fixed

# growth COMMAND...: what it adds to the standard counters.
growth() {
	local before index files=("/sys/class/infiniband/$RNIC_DEV/ports/1/counters/"port_{xmit,rcv}_{data,packets})
	mapfile -t before < <(cat "${files[@]}")
	"$@" || return
	for index in "${!files[@]}"; do echo -n "$(($(<"${files[index]}") - before[index])) "; done
}
# 8 KiB in words. On RoCE they are eight packets, and an ACK.
[[ $RNIC_KIND == rnic ]] && packets=0 || packets=9
check_output "$RNIC_KIND: the port counts" "^(2048 $packets ){2}\$" growth ./beyond-region fixed

# For the lab to report.
./small-cq
