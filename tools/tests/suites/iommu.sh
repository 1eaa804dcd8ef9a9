#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Translated DMA: QEMU tells the model of every page that the guest maps, one by one.
# tier: all
# seconds: 100
# lab: --iommu --memory 3072 -- large::
# lab: --qemu-arg=-device --qemu-arg=intel-iommu,caching-mode=on --nodes rnic-roce
source /opt/rnic/src/tools/tests/lib.sh

# One region of 320 MiB, which has more pages than a process may have mappings.
write_large_region() {
	local command=(ib_write_bw -d "$RNIC_DEV" -F -s $((160 << 20)) -n 5)
	"${command[@]}" &
	retry 60 eval 'ss -Htln sport = 18515 | grep -q .' && "${command[@]}" "$RNIC_ADDR" && wait $!
}

(($# == 0)) || rnic-verbs-tests "$@" || exit
echo never >/sys/kernel/mm/transparent_hugepage/enabled
check_output 'the adapter is behind the IOMMU' '^DMA' \
	cat "/sys/class/infiniband/$RNIC_DEV/device/iommu_group/type"
check_output 'a region of 81,920 pages carries data' '167772160 +5 ' write_large_region
rnic-verbs-tests regions::page_lists
