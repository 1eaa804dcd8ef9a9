#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The core tests and NVMe on the debug kernel. The lab fails the run on any report or leak.
# tier: all
# seconds: 300
# lab: --kernel debug
# seconds: 460
# lab: --kernel debug --timeout 1800 --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh

check_output 'the checks are on' 'KernelAddressSanitizer initialized' dmesg || exit
bash /opt/rnic/src/tools/tests/suites/ktest.sh || exit
check 'completions from user space' rnic-completions || exit
echo 4 >/proc/sys/vm/nr_hugepages
own=(isolation::qp)
! is_roce || own=(roce::{states,datagrams} roce::multicast::{each,only} roce::{placement,paging,xrc} turmoil::)
rnic-verbs-tests lengths::write keys::key_zero windows::type_2 cq:: srq:: events:: \
	device_memory:: dmabuf:: allocations:: churn:: "${own[@]}" || exit
check_output 'the NVMe example' 'is intact' /opt/rnic/src/tools/examples/nvme.sh || exit
check 'the driver unloads' rmmod rnic || exit
check_output 'lockdep is still on' 'debug_locks: +1' cat /proc/lockdep_stats || exit
