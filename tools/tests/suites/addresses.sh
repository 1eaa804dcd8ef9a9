#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Link-local addresses, and addresses on interfaces above the paired one. On RoCE, the rest of the
# port too.
# seconds: 25
# lab: --nodes rnic
# lab: --nodes rnic-roce --cpus 1

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
# shellcheck source=tools/examples/nvme-setup.sh
source /opt/rnic/src/tools/examples/nvme-setup.sh
# shellcheck source=tools/tests/roce-port.sh
source /opt/rnic/src/tools/tests/roce-port.sh

link_local=fe80::ff:fe00:1%$RNIC_NETDEV
upper=198.18.1.50

# This is how blktests sets up its target.
nvme_on_link_local() {
	nvme_export "$RNIC_ADDR" 4 && nvme_close_port && echo ipv6 >"$nvmet/ports/1/addr_adrfam" &&
		echo "$link_local" >"$nvmet/ports/1/addr_traddr" && nvme_open_port &&
		nvme_connect "$link_local" --queue-size 16 --nr-io-queues 1 || return
	head -c 256K /dev/urandom >"$SCRATCH/data"
	dd "if=$SCRATCH/data" "of=/dev/$NVME_DISK" bs=64K oflag=direct &&
		dd "if=/dev/$NVME_DISK" bs=64K count=4 iflag=direct | cmp - "$SCRATCH/data" &&
		nvme_disconnect && nvme_close_port
}

add_upper() { ip link add "$@" && ip link set upper up && ip address add "$upper/32" dev upper; }
add_vlan() { add_upper upper link "$RNIC_NETDEV" type vlan id 5 && retry 10 adapter_has "$upper"; }
delete_vlan() { ip link delete upper && retry 10 adapter_lacks "$upper"; }

listen_on_macvlan() {
	add_upper upper link "$RNIC_NETDEV" type macvlan && timeout 20 rping -s -a "$upper" -p "$PORT"
}

is_paired_with() { [[ $(rdma link show) == *"netdev $1"* ]]; }
move_to_bridge() {
	ip link delete upper && add_upper upper type bridge && ip link set "$RNIC_NETDEV" master upper &&
		ip address flush dev "$RNIC_NETDEV" scope global && retry 20 is_paired_with upper && is_active
}
move_back() {
	ip link delete upper && ip address add "$RNIC_ADDR/16" dev "$RNIC_NETDEV" &&
		retry 20 is_paired_with "$RNIC_NETDEV" && works && nothing_is_left
}

pings_at 'rping on a link-local address' "$link_local" "$link_local"
check 'NVMe-oF on a link-local address' nvme_on_link_local

check 'the adapter is given the address of a VLAN' add_vlan
pings_at 'rping on a VLAN' "$upper" "$upper"
pings_at 'a wildcard listener serves a VLAN' 0.0.0.0 "$upper"
check 'the address goes with its VLAN' delete_vlan

if is_roce; then
	check_roce_port
	exit 0
fi

# rdma_cm takes an iWARP device for its own interface and that interface's VLANs, and no other.
check_fails 'a macvlan has no RDMA device' 'rdma_bind_addr: No such device' listen_on_macvlan

check 'the device follows the addresses to a bridge' move_to_bridge
pings_at 'rping on a bridge' "$upper" "$upper"
check 'and back when the bridge goes' move_back
exit 0
