# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the suites share that take the driver apart and put it together again.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

SYSFS=/sys/class/infiniband/$RNIC_DEV
DRIVER=/sys/bus/pci/drivers/rnic
ADAPTER=$(basename "$DRIVER"/0000:*)
DEBUGFS=/sys/kernel/debug/rnic/$ADAPTER

is_roce() { [[ $RNIC_KIND == rnic-roce ]]; }
is_unregistered() { retry 60 test ! -e "$SYSFS"; }

# Whether neither the driver nor the adapter has an object, but for a RoCE device's own: QP1, with
# its PD, its CQ and their two rings.
no_objects() {
	local objects own=$'pds 1 1\ncqs 1 1\nqps 1 1\nsrqs 0 0\nstags 2 2'
	objects=$(<"$DEBUGFS/objects")
	is_roce && [[ -e $SYSFS ]] || own='qps 0 0'
	[[ $objects == *"$own"* && ! ${objects/"$own"/} =~ [1-9] ]]
}
nothing_is_left() { retry 30 no_objects || fail_with cat "$DEBUGFS/objects"; }

# The port's addresses: those that an iWARP adapter has been given, or the GID table.
addresses() { if is_roce; then ibv_devinfo -v | grep -F 'GID['; else cat "$DEBUGFS/addresses"; fi; }
adapter_has() { [[ $(addresses) == *"$1"* ]]; }
adapter_lacks() { lacks "^error|$1" addresses; }

# pings_at NAME LISTEN-ADDRESS ADDRESS [PREFIX...]: PREFIX comes before the server's command.
pings_at() {
	local options=(-p "$PORT" -C 3 -S 4000 -V -v)
	pair "$1" cm rdma-ping-2 rdma-ping-2 "${@:4}" rping -s -a "$2" "${options[@]}" -- rping -c -a "$3" "${options[@]}"
}

# Moves data over a new connection, and checks it.
works() { is_active && rnic-completions; }

# Starts a transfer that would last for minutes. LOAD has the server's and the client's process ids.
start_load() {
	local command=(ib_write_bw -d "$RNIC_DEV" -F -R -s 65536 -D 300 -p $((PORT += 1)))
	"${command[@]}" &>/dev/null &
	LOAD=($!)
	retry 60 listens_cm || return
	"${command[@]}" "$RNIC_ADDR" &>/dev/null &
	LOAD+=($!)
	local before
	before=$(<"$SYSFS/ports/1/hw_counters/tx_bytes")
	retry 60 _has_sent $((before + (16 << 20)))
}
_has_sent() { (($(<"$SYSFS/ports/1/hw_counters/tx_bytes") > $1)); }

stop_load() {
	kill -KILL "${LOAD[@]}" 2>/dev/null
	wait "${LOAD[@]}" 2>/dev/null
	return 0
}

# reload PARAMETER...: the kernel only warns of a parameter that the module lacks.
reload() { rmmod rnic && insmod /opt/rnic/rnic.ko "$@" && lacks 'rnic: unknown parameter' dmesg && is_active; }

forget_messages() { dmesg --clear; }
await_message() { retry 60 _has_said "$1" || fail_with dmesg; }
_has_said() { [[ $(dmesg) == *"$1"* ]]; }
