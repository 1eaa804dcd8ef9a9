# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The kernel verbs, from tools/ktest: on the local link in one guest, and on TCP between two.
# An argument selects the tests whose names start with it.
#
# seconds: 20
# lab: --nodes rnic --cpus 2
# tier: all
# seconds: 30
# lab: --nodes rnic,rnic

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
prefix=${1:-}

# end ROLE PEER: runs this end of every test.
end() { echo "$1 $RNIC_ADDR $(peer "$2") $prefix" >/sys/kernel/debug/rnic_ktest/run; }

both_ends() {
	end responder 0 &
	local responder=$! status=0
	end requester 0 || status=1
	wait $responder && return $status
}

# Where allocations can be made to fail, let that include those that may sleep.
for option in /sys/kernel/debug/fail{slab,_page_alloc}/ignore-gfp-wait; do
	[[ ! -e $option ]] || echo N >"$option"
done

check 'the module loads' insmod /opt/rnic/rnic_ktest.ko
barrier loaded
case $NODES.$RNIC_NODE in
1.0) check 'both ends pass' both_ends ;;
2.0) check 'the requester passes' end requester 1 ;;
2.1) check 'the responder passes' end responder 0 ;;
esac
dmesg --notime | sed -En 's/^rnic_ktest: (ok |not ok |# )/\1/p' | tee "$SCRATCH/results"
((RNIC_NODE != 0)) || check 'the requester has logged results' grep -q '^ok ' "$SCRATCH/results"
check 'the module unloads' rmmod rnic_ktest
check 'no object is left' nothing_is_left
