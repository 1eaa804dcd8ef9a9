#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The adapter lies, and memory runs out. The lab fails the run on any report from the kernel.
# Arguments are the seeds of the lies.
# tier: all
# seconds: 150
# lab: --kernel debug
# seconds: 400
# lab: --kernel debug --timeout 1800 --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
# shellcheck source=tools/tests/lies.sh
source /opt/rnic/src/tools/tests/lies.sh

# fails_in_turn KIND: fails each allocation of one kind that the driver makes in its probe and its
# registration. The injector counts allocations from boot, and fails every `interval`th.
fails_in_turn() {
	local knobs=/sys/kernel/debug/$1 count=0 nth base size
	read -r _ size _ _ _ base _ < <(grep '^rnic ' /proc/modules)
	echo "$base" >"$knobs/require-start"
	printf '%#x' $((base + size)) >"$knobs/require-end"
	# The kernel itself warns when it removes an interrupt's /proc entry that it could not make.
	read -r base _ < <(grep ' __proc_create$' /proc/kallsyms)
	echo "0x$base" >"$knobs/reject-start"
	printf '%#x' $((0x$base + 4096)) >"$knobs/reject-end"
	# On RoCE, a deeper look would also count the hundreds of buffers that ib_mad posts.
	if is_roce && [[ $1 == failslab ]]; then echo 7; else echo 8; fi >"$knobs/stacktrace-depth"
	echo N >"$knobs/ignore-gfp-wait"
	[[ ! -e $knobs/min-order ]] || echo 0 >"$knobs/min-order"
	echo 0 >"$knobs/times"
	echo 100 >"$knobs/probability"
	for ((nth = 1; ; nth++)); do
		[[ ! -e $DRIVER/$ADAPTER ]] || echo "$ADAPTER" >"$DRIVER/unbind"
		echo $((nth == 1 ? 1 : (count += nth))) >"$knobs/interval"
		echo 1 >"$knobs/times"
		echo "$ADAPTER" 2>/dev/null >"$DRIVER/bind" && retry 60 _settled "$knobs"
		(($(<"$knobs/times") == 0)) || break
	done
	echo 0 >"$knobs/probability"
	echo "$1: $((nth - 1)) allocations failed"
	((nth > 5)) && works && nothing_is_left
}
_settled() { (($(<"$1/times") == 0)) || is_usable; }

check 'each slab allocation of the probe fails in turn' fails_in_turn failslab || exit
check 'each page allocation of the probe fails in turn' fails_in_turn fail_page_alloc || exit

check 'the driver takes a short timeout' reload command_timeout_ms=2000 || exit
(($#)) || set -- 1 2 3
check_lies "$@"
