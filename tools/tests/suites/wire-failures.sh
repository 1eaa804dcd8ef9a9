#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 40
# lab: --nodes rnic,rnic
#
# What programs see when the network fails them or changes, while another connection goes on.
# Node 0 is the server.

# shellcheck source=tools/tests/wire/lib.sh
source /opt/rnic/src/tools/tests/wire/lib.sh

is_over() { [[ ! -e /proc/$1 ]]; }
longer_than() { (($(stat -c %s "$2") > $1)); }

# steady NAME LISTEN-ADDRESS ADDRESS: pings without end. Sets PID, and logs to $SCRATCH/NAME.
steady() {
	local log=$SCRATCH/$1 role=(-c -a "$3")
	((RNIC_NODE != 0)) || role=(-s -a "$2")
	on_client barrier "$1"
	nice -n 19 stdbuf -oL rping "${role[@]}" -p "$PORT" -V -v &>"$log" &
	PID=$!
	on_server retry 60 listens_cm
	on_server "${BEFORE_CALL:-true}"
	on_server barrier "$1"
	check "$1 is under way" retry 60 grep -q 'ping data: rdma-ping-1:' "$log"
	barrier "$1"
	PORT=$((PORT + 1))
}

# ends NAME SECONDS PID: the pings of that name must end with their connection.
ends() {
	retry "$2" is_over "$3" || kill -KILL "$3"
	check_output "$1 ends within $2 s" 'DISCONNECT EVENT' tail -n 5 "$SCRATCH/$1"
}

# fails_with NAME SECONDS EVENT ADDRESS: the times are the manual's, and 5 s for an emulated guest.
fails_with() {
	check_fails "$1" "RDMA_CM_EVENT_$3" timeout $(($2 + 5)) rping -c -a "$4" -p 9 -C 1
}

# Lets rdma_cm resolve an address that nobody has.
invent_neighbour() {
	ip route add "$1" dev "$RNIC_NETDEV"
	ip neighbour add "$1" lladdr 02:00:00:00:ff:ff dev "$RNIC_NETDEV"
}

bad_calls() {
	invent_neighbour 198.18.200.1
	invent_neighbour 203.0.113.1
	fails_with 'a port without a listener' 0 'REJECTED, error -111' "$(peer 0)"
	fails_with 'an address that nobody has' 10 'CONNECT_ERROR, error -113' 198.18.200.1
	fails_with 'an address outside --net' 0 'CONNECT_ERROR, error -101' 203.0.113.1
}

steady 'the bystander' "$(peer 0)" "$(peer 0)"
bystander=$PID
on_client bad_calls
on_server check_fails 'a port in use' 'Address already in use' \
	timeout 10 rping -s -a "$RNIC_ADDR" -p $((PORT - 1))

steady 'a connection whose peer is killed' "$(peer 0)" "$(peer 0)"
on_server kill -KILL $PID
on_server wait $PID 2>/dev/null
barrier killed
on_client ends 'a connection whose peer is killed' 5 $PID

extra=198.18.1.77
add_address() { ip address add "$extra/16" dev "$RNIC_NETDEV" && retry 20 is_reported; }
is_reported() { grep -q "$extra" /sys/kernel/debug/rnic/*/addresses; }
BEFORE_CALL=add_address steady 'a connection to an address that comes and goes' 0.0.0.0 $extra
on_server ip address del $extra/16 dev "$RNIC_NETDEV"
barrier removed
ends 'a connection to an address that comes and goes' 10 $PID

log="$SCRATCH/the bystander"
check 'the bystander goes on' retry 20 longer_than "$(stat -c %s "$log")" "$log"
barrier undisturbed

on_server ip link set "$RNIC_NETDEV" down
barrier down
ends 'the bystander' 10 $bystander
on_server ip link set "$RNIC_NETDEV" up
check 'the port is active again' is_active
pings 'rping after the link is back' "$(peer 0)"
exit 0
