# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# Kernel and user consumers on an adapter that lies. Source it after driver.sh.

# The job ids of the kernel consumer's two ends go to `ends`.
_start_kernel_consumer() {
	local role
	ends=()
	for role in responder requester; do
		echo "$role $RNIC_ADDR $RNIC_ADDR lengths::send" >/sys/kernel/debug/rnic_ktest/run &
		ends+=($!)
	done
}

# _is_found_out SECONDS FILTER...: whether a user consumer, the kernel consumer or the driver finds
# fault with the adapter. The user consumer is cut off, since after a lie it may wait for long.
_is_found_out() {
	timeout -s KILL "$1" rnic-verbs-tests "${@:2}" &>"$SCRATCH/user"
	grep '^not ok' "$SCRATCH/user" || dmesg | grep -E 'halting the adapter|rnic_ktest: not ok'
}

_answers() { [[ $(<"$DEBUGFS/objects") == *qps* ]]; }

# What gives the lies away must not happen without them.
_honest_adapter_passes() {
	local ends
	insmod /opt/rnic/rnic_ktest.ko && forget_messages || return
	_start_kernel_consumer
	wait "${ends[0]}" && wait "${ends[1]}" && ! _is_found_out 120 srq::resizing && grep '^ok' "$SCRATCH/user"
}

# The consumers may fail, but must end. Many lies are harmless, so they go on until one has shown.
_survives_lies() {
	local ends status=0
	forget_messages && rnic-ctl lie "$1" || return
	_start_kernel_consumer
	retry 120 _is_found_out 6 connecting:: srq:: || fail_with echo 'no lie has shown' || status=1
	rnic-ctl clear && retry 60 _answers || return
	# A lie may have hidden a completion, which only a reset then brings out.
	forget_messages && rnic-ctl fatal && await_message 'has been restarted' || return
	wait "${ends[@]}"
	works && nothing_is_left && return $status
}

# check_lies SEED...: the driver should have a short command timeout.
check_lies() {
	local seed
	check 'the consumers pass on an honest adapter' _honest_adapter_passes || return
	for seed; do check "the adapter lies, seed $seed" _survives_lies "$seed" || return; done
	check 'the kernel consumer unloads' rmmod rnic_ktest
}
