#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The module, its network interface and its users come and go.
# seconds: 40
# lab: --nodes rnic
# tier: all
# seconds: 70
# lab: --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh

virtio=$(basename "$(readlink -f "/sys/class/net/$RNIC_NETDEV/device")")
unbind_interface() { echo "$virtio" >/sys/bus/virtio/drivers/virtio_net/unbind; }
bind_interface() {
	echo "$virtio" >/sys/bus/virtio/drivers/virtio_net/bind &&
		ip link set "$RNIC_NETDEV" up && ip address add "$RNIC_ADDR/16" dev "$RNIC_NETDEV"
}

reload_often() {
	for _ in $(seq "$1"); do
		rmmod rnic && [[ ! -e $SYSFS && ! -e $DEBUGFS ]] && insmod /opt/rnic/rnic.ko && is_active || return
	done
}

unload_under_load() {
	start_load && rmmod rnic && [[ ! -e $SYSFS ]] && insmod /opt/rnic/rnic.ko && stop_load
}

rebind_under_load() {
	start_load && unbind_interface && is_unregistered && nothing_is_left &&
		{ is_roce || adapter_lacks .; } && bind_interface && stop_load
}

load_before_interface() {
	rmmod rnic && unbind_interface && insmod /opt/rnic/rnic.ko && no_objects &&
		[[ ! -e $SYSFS ]] && bind_interface
}

# On RoCE a QP that only serves is told nothing, but its identifier is.
has_lost_a_connection() {
	if is_roce; then
		lacks 'state CONNECT' rdma resource show cm_id
	else
		lacks 'state RTS' rdma resource show qp
	fi
}

# kill_in_transfer INDEX: kills one side, and the other once it has lost its connection.
kill_in_transfer() {
	start_load && [[ $(rdma resource show qp) == *'type RC state RTS'* ]] && kill -KILL "${LOAD[$1]}" &&
		retry 30 has_lost_a_connection && stop_load
}

gid_is() { [[ $(<"$SYSFS/ports/1/gids/0") == "$1" ]] 2>/dev/null; }

follow_addresses() {
	ip address add 198.18.1.77/24 dev "$RNIC_NETDEV" && retry 10 adapter_has 198.18.1.77/24 &&
		ip address del 198.18.1.77/24 dev "$RNIC_NETDEV" && retry 10 adapter_lacks 198.18.1.77 &&
		adapter_has "$RNIC_ADDR/16" && adapter_has "$RNIC_ADDR6/64" && adapter_has fe80
}

follow_first_address() {
	gid_is 0000:0000:0000:0000:0000:ffff:c612:0101 &&
		ip address del "$RNIC_ADDR/16" dev "$RNIC_NETDEV" &&
		retry 10 gid_is 2001:0db8:0000:0000:0000:0000:0001:0001 && port_is ACTIVE &&
		ip address del "$RNIC_ADDR6/64" dev "$RNIC_NETDEV" &&
		retry 10 gid_is fe80:0000:0000:0000:0000:00ff:fe00:0001 && port_is INIT &&
		ip address add "$RNIC_ADDR/16" dev "$RNIC_NETDEV"
}

console_says() { [[ $(<"$DEBUGFS/console") == *"$1"* ]]; }
follow_link() {
	ip link set "$RNIC_NETDEV" down && retry 10 port_is DOWN && retry 10 console_says 'link down' &&
		ip link set "$RNIC_NETDEV" up && retry 10 console_says 'link up'
}

inspect_under_load() {
	check 'a load starts' start_load || return
	check_output 'the console lists QPs' 'qp [0-9]+ [^[:cntrl:]]*RTS' cat "$DEBUGFS/console"
	local ends="drv_local $RNIC_ADDR:[0-9]+ drv_remote $RNIC_ADDR:" counts='terminates_sent 0 .*crc_errors 0'
	if is_roce; then
		ends="drv_gid-index $RNIC_GID drv_remote $RNIC_ADDR drv_path-mtu 4096"
		counts='crc_errors 0 .*tx_packets [1-9].* rx_packets [1-9].* retransmits 0 .*drops 0'
	fi
	check_output 'a QP shows its ends' "drv_adapter-state RTS .*$ends" rdma -dd resource show qp
	check_output 'a region shows its pages' 'drv_valid 1 drv_shared [01] drv_pages [1-9]' rdma -dd resource show mr
	check_output 'a CQ shows its entries' 'drv_pending [0-9]+ drv_vector 0 .*drv_failed 0' rdma -dd resource show cq
	check_output 'rdma statistic counts work' "work_requests [1-9].* tx_bytes [1-9].* $counts" rdma statistic show link
	check_output 'both sides count the same objects' $'contexts ([1-9]) \\1\n.*qps ([1-9]) \\2\n' cat "$DEBUGFS/objects"
	stop_load
}

write_serial() { echo "$1" >"$DEBUGFS/serial"; }

no_complaints() {
	# The first message shows that none has been lost.
	[[ $(dmesg) == *'Linux version'* ]] && dmesg --level=emerg,alert,crit,err,warn >"$SCRATCH/messages" &&
		lacks "rnic $ADAPTER|$RNIC_DEV|waiting for" sed '/Port: 1 Link/d' "$SCRATCH/messages"
}

# step NAME COMMAND...: afterwards the device must work, and be empty again.
step() { check "$1" _step "${@:2}"; }
_step() { "$@" && works && nothing_is_left; }

# Releases have had it, so it stays.
check_output "the module's parameter" $'(^|\n)command_timeout_ms:[^\n]*\\(u32\\)' modinfo --parameters /opt/rnic/rnic.ko
inspect_under_load
check_fails 'there is no flash without a file' 'Read-only file system' write_serial 1
# The suite `addresses` has RoCE's port.
if ! is_roce; then
	step 'the adapter follows the addresses' follow_addresses
	step 'the GID and the port follow the first address' follow_first_address
	step 'the adapter follows the link' follow_link
fi
step 'the server is killed in a transfer' kill_in_transfer 0
step 'the client is killed in a transfer' kill_in_transfer 1
in_tier all && reloads=20 || reloads=3
step "the module is reloaded $reloads times" reload_often "$reloads"
step 'the module is reloaded under load' unload_under_load
step 'the interface is rebound under load' rebind_under_load
step 'the interface comes after the module' load_before_interface
check 'the driver has had nothing to complain of' no_complaints
exit 0
