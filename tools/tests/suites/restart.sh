#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# A guest that reboots, or whose QEMU dies, in the middle of a transfer leaves nothing in the
# model. The driver is loaded late, since its own reset would hide what was left.
# seconds: 25
# lab: --no-driver --cpus 1
# tier: all
# lab: --no-driver --cpus 1 --nodes rnic-roce
source /opt/rnic/src/tools/tests/lib.sh
causes=('the first boot' 'a reboot' 'a new QEMU')
after="after ${causes[RNIC_BOOT]}"

has_qps() { [[ $(rnic-ctl list) ]]; }
listens() { [[ $(rdma resource show cm_id) == *LISTEN* ]]; }
has_pinged() { grep -q 'ping data' /tmp/pings; }

# On the same port each time, which a listener left over would still hold.
start_transfer() {
	insmod /opt/rnic/rnic.ko && is_active || return
	rping -s -P -a "$RNIC_ADDR" &
	retry 60 listens || return
	rping -c -a "$RNIC_ADDR" -V -v >/tmp/pings &
	retry 60 has_pinged && has_qps
}

check_output "the model has no QP $after" '^$' rnic-ctl list || exit
check "a transfer runs $after" start_transfer || exit
case $RNIC_BOOT in
0) rnic-restart ;;
1) rnic-restart --new-qemu ;;
*) exit 0 ;;
esac
echo "not ok the guest restarts $after"
