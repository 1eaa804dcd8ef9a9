# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The RoCE port follows its interface: GIDs, MTU and state. Source it after driver.sh.

_near=198.19.9.1 _far=198.19.9.2

# _add_macvlan NAME ADDRESS [OPTION...]: the options are for `ip`.
_add_macvlan() {
	ip link add "$1" link "$RNIC_NETDEV" ${3:+netns "$4"} type macvlan mode bridge &&
		ip "${@:3}" link set "$1" up && ip "${@:3}" address add "$2/24" dev "$1" && retry 10 adapter_has "$2"
}
_add_macvlans() { ip netns add far && _add_macvlan near $_near && _add_macvlan far $_far -netns far; }
_delete_macvlans() { ip netns delete far && ip link delete near && retry 20 adapter_lacks 198.19.9.; }

_restart() { forget_messages && rnic-ctl fatal && await_message 'has been restarted' && is_active && adapter_has $_far; }

_gids_are() { (($(addresses | wc -l) == $1)); }

# _many_addresses add|delete
_many_addresses() { printf "address $1 198.19.8.%d/32 dev $RNIC_NETDEV\n" {1..70} | ip -batch -; }
_fill_table() { _many_addresses add && retry 20 _gids_are 64 && [[ $(addresses) =~ 63\]:[^f]*ffff:([0-9.]+) ]] && _last=${BASH_REMATCH[1]}; }
_empty_table() { _many_addresses delete && retry 20 adapter_lacks 198.19.8.; }

# _mtu_gives INTERFACE-MTU PORT-MTU
_mtu_gives() { ip link set "$RNIC_NETDEV" mtu "$1" && [[ $(ibv_devinfo) =~ active_mtu:[[:blank:]]+$2\  ]]; }
_follow_mtu() { _mtu_gives 4191 2048 && _mtu_gives 1500 1024 && _mtu_gives 4192 4096; }

_events_are() { [[ $(grep -Eo 'PORT_(ERR|ACTIVE)' "$SCRATCH/events" | xargs) == "$1" ]]; }

# _gives EVENT STATE COMMAND...: _heard has the events so far.
_gives() {
	_heard+=${1:+${_heard:+ }$1}
	"${@:3}" && retry 10 port_is "$2" && retry 10 _events_are "$_heard" && return
	fail_with cat "$SCRATCH/events"
}

# The port is active only while both the interface and the adapter have a link.
_follow_links() {
	local _heard='' watcher status=0
	stdbuf -oL ibv_asyncwatch &>"$SCRATCH/events" &
	watcher=$!
	retry 30 grep -q 'async event FD' "$SCRATCH/events" &&
		_gives PORT_ERR DOWN ip link set "$RNIC_NETDEV" down &&
		_gives PORT_ACTIVE ACTIVE ip link set "$RNIC_NETDEV" up &&
		_gives PORT_ERR DOWN rnic-ctl link down &&
		_gives '' DOWN ip link set "$RNIC_NETDEV" down &&
		_gives '' DOWN ip link set "$RNIC_NETDEV" up &&
		_gives PORT_ACTIVE ACTIVE rnic-ctl link up || status=1
	kill $watcher
	return $status
}

_add_bridge() {
	ip link add bridge up type bridge && ip link set "$RNIC_NETDEV" master bridge &&
		ip address add $_near/24 dev bridge && retry 10 adapter_has $_near
}

check_roce_port() {
	local _last
	check_output 'the GIDs are the link-local address and those of the interface' \
		"0]:.*fe80::ff:fe00:1, RoCE v2.*ffff:$RNIC_ADDR, RoCE v2.*$RNIC_ADDR6, RoCE v2" addresses
	check 'macvlans have GIDs, in another namespace too' _add_macvlans
	pings_at 'rping to a macvlan in another namespace' $_far $_far ip netns exec far
	check 'the GIDs return after a reset' _restart
	pings_at 'and carry rping' $_far $_far ip netns exec far
	check 'the GIDs go with their macvlans' _delete_macvlans

	check 'more addresses than the table holds fill it' _fill_table &&
		pings_at "rping on the table's last entry" "$_last" "$_last"
	check 'the table empties' _empty_table

	check "the port's MTU is the largest that fits the interface's" _follow_mtu
	check 'the port reports both links' _follow_links
	check 'a bridge has GIDs' _add_bridge
	pings_at 'rping on a bridge' $_near $_near
}
