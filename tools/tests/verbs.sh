# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the scripts share that run the programs of tools/verbs-tests.

# alone COMMAND...: runs a program as if this node were the only one, and so on the local link.
alone() { RNIC_PEERS=$RNIC_ADDR RNIC_PEERS6=$RNIC_ADDR6 "$@"; }

# The objects that the driver, the adapter and the RDMA core count. A new probe changes the
# device's index, so that is left out.
objects() {
	local resources
	cat /sys/kernel/debug/rnic/*/objects && resources=$(rdma resource show) && echo "${resources#*:}"
}

# objects_are BASELINE
objects_are() {
	local now
	now=$(objects) && [[ $now == "$1" ]] && return
	printf 'was:\n%s\nis:\n%s\n' "$1" "$now"
	return 1
}
