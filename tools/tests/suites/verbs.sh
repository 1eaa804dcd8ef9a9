#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The verbs from user space: the same tests on the local link and on the wire, for both
# personalities. Only the tier `all` repeats every test on RoCE.
# tier: check
# seconds: 70
# lab: --cpus 2
# tier: test
# seconds: 90
# lab: --cpus 1 --nodes rnic,rnic
# seconds: 70
# lab: --cpus 1 --nodes rnic-roce,rnic-roce
# tier: all
# seconds: 180
# lab: --cpus 2 --nodes rnic-roce
source /opt/rnic/src/tools/tests/lib.sh
source /opt/rnic/src/tools/tests/verbs.sh

check_output 'objects are counted' 'qps [0-9]+ [0-9]+.* qp [0-9]+' objects
baseline=$OUTPUT
echo 4 >/proc/sys/vm/nr_hugepages
status=0

if [[ $RNIC_KIND == rnic-roce ]] && ! in_tier all; then
	rnic-verbs-tests roce:: lengths:: ordering:: connecting:: atomics:: srq:: || status=1
	# Each node takes a part of the local link.
	parts=('roce::' 'lengths:: messages:: atomics:: keys::each_remote events:: posting::data_path turmoil::roce::p')
	read -ra tests <<<"${parts[RNIC_NODE]}"
	alone rnic-verbs-tests "${tests[@]}" || status=1
	barrier tested
	check 'no object is left' retry 30 objects_are "$baseline"
	exit $status
fi

rnic-verbs-tests || status=1
if ((NODES == 2 && RNIC_NODE == 0)); then
	# With one CPU, an emulator orders memory accesses differently.
	alone rnic-verbs-tests stress::no_ || status=1
fi
barrier tested
check 'no object is left' retry 30 objects_are "$baseline"

# A new probe would hide a leak, so this comes after the count.
barrier counted
rnic-verbs-tests removal:: || status=1
[[ $RNIC_KIND != rnic-roce ]] || rnic-verbs-tests turmoil:: || status=1
check 'no object is left after removal' retry 30 objects_are "$baseline"
exit $status
