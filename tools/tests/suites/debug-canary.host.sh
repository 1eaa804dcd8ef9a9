#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The debug kernel's checks can fail a run.
# tier: all
# seconds: 60
source "$(dirname "$0")/../lib.sh"

commit() {
	"$LAB" run --kernel debug --cpus 1 --no-driver --timeout 120 -- sh -c \
		"insmod /opt/rnic/rnic_ktest.ko && echo $1 >/sys/kernel/debug/rnic_ktest/canary"
}

check_fails 'a read past an allocation' 'reported a fault.*KASAN: slab-out-of-bounds' commit overrun
check_fails 'a leak' 'reported a fault.*kmemleak found leaks' commit leak
