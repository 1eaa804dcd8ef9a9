#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Every command that the driver sends times out in turn, with its reply arriving late. Then the
# adapter stalls, refuses and lies. Arguments select verbs.
# seconds: 30
# lab: --nodes rnic
# seconds: 25
# lab: --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
# shellcheck source=tools/tests/lies.sh
source /opt/rnic/src/tools/tests/lies.sh

# The first line for a personality has a verb for each kind of caller, such as the probe, the
# supervisor, a process, a kernel consumer, iw_cm and the GID cache.
iwarp=(RNIC_OPEN RNIC_SETCONFIG QP_CREATE NSMR_STAG_ALLOC CR_ACCEPT)
iwarp+=(RNIC_GETCONFIG QP_{QUERY,MODIFY,CONNECT,PAIR} EP_LISTEN_{CREATE,DESTROY} CR_REJECT)
roce=(PORT_MODIFY QP_SET_ATTRIBUTES MCAST_DETACH GID_ADD)
roce+=(GID_DELETE QP_GET_ATTRIBUTES MCAST_ATTACH RNIC_{OPEN,SETCONFIG} QP_CREATE NSMR_STAG_ALLOC)
roce+=(ODP_REGISTER PAGES_{MAP,UNMAP} PAGE_FAULT_RESUME)
others=(
	INIT TERM RNIC_{QUERY,CLOSE,STATS} CONTEXT_{CREATE,DESTROY} PD_{ALLOC,DEALLOC}
	{CQ,SRQ}_{CREATE,QUERY,MODIFY,DESTROY} QP_DESTROY NSMR_{REGISTER,PBL,REREGISTER} STAG_DEALLOC
	MR_QUERY MW_{ALLOC,QUERY} CONSOLE BUF_{ALLOC,FREE} FLASH_WRITE QP_REPORT
)
never_sent=(EP_{CREATE,GETOPT,SETOPT,DESTROY,BIND,CONNECT,LISTEN,SHUTDOWN,QUERY} SMR_REGISTER FLASH{_INIT,})

lists_match_the_interface() {
	diff <(printf '%s\n' "${iwarp[@]}" "${roce[@]}" "${others[@]}" "${never_sent[@]}" | sort -u) \
		<(sed -En 's/^ +([A-Z_]+): [A-Za-z]+ -> .*/\1/p' /opt/rnic/src/wr/cmd/*.rs | sort)
}

rebind() {
	[[ ! -e $DRIVER/$ADAPTER ]] || echo "$ADAPTER" >"$DRIVER/unbind"
	echo "$ADAPTER" >"$DRIVER/bind"
}

show_cqs() {
	ibv_rc_pingpong -d "$RNIC_DEV" -g 0 -p "$PORT" &
	retry 60 listens_tcp && rdma -dd resource show cq
}

change_addresses() {
	ip address add 198.18.1.77/24 dev "$RNIC_NETDEV"
	! is_roce || { retry 10 adapter_has 198.18.1.77 && ip address delete 198.18.1.77/24 dev "$RNIC_NETDEV"; }
}

# Makes the driver send a verb.
provoke() {
	case $1 in
	INIT | TERM | RNIC_OPEN | RNIC_CLOSE) rebind ;;
	RNIC_QUERY) ;; # The heartbeat does.
	RNIC_SETCONFIG) if is_roce; then rebind; else change_addresses; fi ;;
	GID_*) change_addresses ;;
	PORT_MODIFY) ip link set "$RNIC_NETDEV" mtu 1500 ;;
	MCAST_*) rnic-verbs-tests roce::multicast::each_member ;;
	ODP_* | PAGE*) rnic-verbs-tests turmoil::roce::pages_that_were_given_back ;;
	RNIC_STATS) cat "$DEBUGFS/objects" ;;
	RNIC_GETCONFIG) cat "$DEBUGFS/addresses" ;;
	CONSOLE) cat "$DEBUGFS/console" ;;
	MR_QUERY | MW_QUERY) cat "$DEBUGFS/stag" ;;
	BUF_* | FLASH_WRITE) echo 1 >"$DEBUGFS/serial" ;;
	CQ_QUERY) show_cqs ;;
	CQ_MODIFY) rnic-verbs-tests cq::resizing_keeps ;;
	SRQ_*) rnic-verbs-tests srq::resizing ;;
	QP_PAIR | QP_MODIFY | QP_QUERY | QP_?ET_ATTRIBUTES) rnic-verbs-tests pairing::query ;;
	QP_REPORT) rnic-verbs-tests pairing::refused_move ;;
	CR_REJECT) rnic-verbs-tests connecting::private_data_arrives_with_a_rejection ;;
	NSMR_PBL) rnic-verbs-tests regions::page_lists ;;
	NSMR_REREGISTER) rnic-verbs-tests regions::reregistration_moves ;;
	NSMR_STAG_ALLOC) bash /opt/rnic/src/tools/tests/suites/ktest.sh regions::start_offset ;;
	*) rnic-completions ;;
	esac
}

times_out() {
	local job
	forget_messages && rnic-ctl late-reply 1 --verb "$1" || return
	set -m
	provoke "$1" &>/dev/null &
	job=$!
	set +m
	await_message "halting the adapter: $1 timed out" || return
	case $1 in
	INIT | TERM | RNIC_OPEN | RNIC_CLOSE)
		wait "$job"
		[[ -e $DRIVER/$ADAPTER ]] || rebind
		;;
	*)
		await_message 'the adapter has been restarted' || return
		# The kernel's consumer must end by itself.
		[[ $1 == NSMR_STAG_ALLOC ]] || kill -KILL -- "-$job" 2>/dev/null
		wait "$job"
		;;
	esac
	works && nothing_is_left
}

# The core would go on without QP1, and so without a connection manager.
refused_qp1_is_made_again() {
	forget_messages && rnic-ctl fail-command 1 INSUFFICIENT_RESOURCES --verb QP_CREATE && rebind &&
		await_message 'will keep trying' && works
}

notices_a_stall() {
	forget_messages && rnic-ctl stall && await_message 'halting the adapter: RNIC_QUERY timed out' && is_unregistered &&
		rnic-ctl resume && works
}

refused_destruction_resets() {
	forget_messages && rnic-ctl fail-command 1 IN_USE --verb CQ_DESTROY || return
	rnic-completions
	await_message 'it will not destroy one of its cqs' && await_message 'has been restarted' && works
}

if is_roce; then verbs=("${roce[@]}") typical=4; else verbs=("${iwarp[@]}") typical=5; fi
if in_tier all; then verbs+=("${others[@]}"); else verbs=("${verbs[@]:0:typical}"); fi

check 'each verb of the interface is listed' lists_match_the_interface
check 'the driver takes a short timeout' reload command_timeout_ms=700 || exit
for verb in "${@:-${verbs[@]}}"; do check "$verb times out" times_out "$verb"; done
if ! is_roce || in_tier all; then
	check 'a stalled adapter is noticed' notices_a_stall
	check 'a refusal to destroy ends in a reset' refused_destruction_resets
fi
! is_roce || check 'a device without QP1 is registered anew' refused_qp1_is_made_again
check_lies 4
