#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Several adapters in a guest, the other options of its machine, and a package of its own.
# seconds: 45
# lab: --nodes rnic-roce,rnic-roce --adapters 2 --append=lab.word=a,b
# tier: all
# lab: --nodes rnic,rnic --adapters 4 --append=lab.word=a,b --package gdb -- gdb
# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh
read -ra addresses <<<"$RNIC_ADDRS"

check_output '--append' ' lab.word=a,b$' cat /proc/cmdline
[[ $# == 0 ]] || check_output 'gdb stops a program in libibverbs' 'Breakpoint 1[.0-9]*, .*ibv_get_device_list' \
	gdb --batch -ex 'set breakpoint pending on' -ex 'break ibv_get_device_list' -ex run ibv_devices
for index in "${!addresses[@]}"; do
	check_output "rnic$index has eth$index" "ACTIVE .*netdev eth$index" rdma link show "rnic$index/1"
	((index > 0)) || continue
	for SERVER_ADDRESS in "198.19.$index.1" "2001:db8:$index::1"; do
		pair "rping to $SERVER_ADDRESS" cm 'rdma-ping-2' 'rdma-ping-2' \
			rping -s -a "$SERVER_ADDRESS" -p "$PORT" -C 3 -Vv -- rping -c -a "$SERVER_ADDRESS" -p "$PORT" -C 3 -Vv
	done
	check_output "rnic$index has carried that" '^[1-9]' \
		cat "/sys/class/infiniband/rnic$index/ports/1/hw_counters/tx_bytes"
done

cd "$(mktemp -d)" || exit
on_server check 'the multipath example serves' /opt/rnic/src/tools/examples/nvme-multipath.sh
on_client check_output 'the multipath example' 'without adapter 0.*without adapter 1.*err= 0.*disconnected 2' \
	/opt/rnic/src/tools/examples/nvme-multipath.sh
check_output 'fio leaves no file' '^$' ls -A
exit 0
