#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# lab: --nodes rnic
#
# Every command that the driver sends times out in turn, with its reply arriving late.
# An argument selects one verb.

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh

# The verbs whose request types the driver's source names.
sent_verbs() {
	local source verb request
	cd /opt/rnic/src || return
	source=$(cat {adapter,cq,mm,qp,verbs}/*.rs)
	while read -r verb request; do
		[[ ! $source =~ [^[:alnum:]]$request(\ \{|::) ]] || echo "$verb"
	done < <(sed -En 's/^ +([A-Z_]+): ([A-Za-z]+) -> .*/\1 \2/p' wr/cmd/*.rs)
}

rebind() {
	[[ ! -e $DRIVER/$ADAPTER ]] || echo "$ADAPTER" >"$DRIVER/unbind"
	echo "$ADAPTER" >"$DRIVER/bind"
}

show_cqs() {
	ibv_rc_pingpong -d "$RNIC_DEV" -g 0 -p "$PORT" &
	retry 60 listens_tcp && rdma -dd resource show cq
}

# Makes the driver send a verb.
provoke() {
	case $1 in
	INIT | TERM | RNIC_OPEN | RNIC_CLOSE) rebind ;;
	RNIC_QUERY) ;; # The heartbeat does.
	RNIC_SETCONFIG) ip address add 198.18.1.77/24 dev "$RNIC_NETDEV" ;;
	RNIC_STATS) cat "$DEBUGFS/objects" ;;
	RNIC_GETCONFIG) cat "$DEBUGFS/addresses" ;;
	CONSOLE) cat "$DEBUGFS/console" ;;
	MR_QUERY | MW_QUERY) cat "$DEBUGFS/stag" ;;
	BUF_* | FLASH_WRITE) echo 1 >"$DEBUGFS/serial" ;;
	CQ_QUERY) show_cqs ;;
	CQ_MODIFY) rnic-verbs-tests cq::resizing_keeps ;;
	SRQ_*) rnic-verbs-tests srq::resizing ;;
	QP_PAIR | QP_MODIFY | QP_QUERY) rnic-verbs-tests pairing::query ;;
	CR_REJECT) rnic-verbs-tests connecting::private_data_arrives_with_a_rejection ;;
	NSMR_PBL) rnic-verbs-tests regions::page_lists ;;
	NSMR_REREGISTER) rnic-verbs-tests regions::reregistration_moves ;;
	SMR_REGISTER) rnic-verbs-tests inspecting::regions_over ;;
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

notices_a_stall() {
	forget_messages && rnic-ctl stall && await_message 'halting the adapter: RNIC_QUERY timed out' && is_unregistered &&
		rnic-ctl resume && works
}

refused_destruction_resets() {
	forget_messages && rnic-ctl fail-command 1 IN_USE --verb CQ_DESTROY && rnic-completions
	await_message 'it will not destroy one of its cqs' && await_message 'has been restarted' && works
}

reload command_timeout_ms=700
mapfile -t verbs < <(sent_verbs)
check 'the verbs are found' test "${#verbs[@]}" -ge 35
for verb in "${@:-${verbs[@]}}"; do check "$verb times out" times_out "$verb"; done
check 'a stalled adapter is noticed' notices_a_stall
check 'a refusal to destroy ends in a reset' refused_destruction_resets
exit 0
