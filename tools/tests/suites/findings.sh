#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# What --check finds in unmodified programs is what Documentation/diagnosis.rst lists.
# tier: all
# seconds: 30
# lab: --nodes rnic,rnic --check
# lab: --nodes rnic-roce,rnic-roce --check

# shellcheck source=tools/tests/programs/stock.sh
source /opt/rnic/src/tools/tests/programs/stock.sh

# only_listed PROGRAM
only_listed() {
	local listed=
	case $1 in
	ucmatose | ibv_*_pingpong) listed=overlapping-receives ;;
	ib_send_bw) listed='overlapping-receives|send-in-rtr|buffer-changed' ;;
	esac
	barrier "$1"
	rnic-ctl why --findings --clear >"$SCRATCH/findings" || exit
	check "$1 has no other finding on node $RNIC_NODE" lacks . sed -E "/\[($listed)]\$/d" "$SCRATCH/findings"
	[[ -z $listed ]] || on_server check "$1 has its finding" grep -F '[overlapping-receives]' "$SCRATCH/findings"
	barrier "$1"
}

SETTING=checked
each_program only_listed
