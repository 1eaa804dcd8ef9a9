#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# What the lab promises inside a guest.
# seconds: 15
# lab: --nodes rnic,rnic-roce
# tier: all
# lab: --nodes rnic,rnic
# lab: --nodes rnic-roce,rxe
# lab: --nodes rnic-roce,siw
source /opt/rnic/src/tools/tests/lib.sh
other=$((1 - RNIC_NODE))

socat TCP6-LISTEN:7000,fork,reuseaddr "EXEC:echo node$RNIC_NODE" 2>/dev/null &
listening() { grep -q ':1B58 .* 0A ' /proc/net/tcp6; }
retry 60 listening
barrier listening

check 'a jumbo ping over IPv4' ping -c 1 -W 30 -M 'do' -s 8972 "$(peer $other)"
check 'a jumbo ping over IPv6' ping -c 1 -W 30 -M 'do' -s 8952 "$(peer6 $other)"
check_output 'plain TCP over IPv4' "^node$other\$" socat -u "TCP4:$(peer $other):7000" -
check_output 'plain TCP over IPv6' "^node$other\$" socat -u "TCP6:[$(peer6 $other)]:7000" -
check_output "the other node's name" "^$(peer $other) " getent hosts "node$other"
check_output "this node's name" "^$RNIC_ADDR\$" hostname --ip-address
if [[ $RNIC_KIND != siw ]]; then
	printf -v gid '^(0000:){5}ffff:c612:%02x01$' $((RNIC_NODE + 1))
else
	gid="^0200:0000:000$((RNIC_NODE + 1)):"
fi
check_output 'RNIC_GID' "$gid" cat "/sys/class/infiniband/$RNIC_DEV/ports/1/gids/$RNIC_GID"
check_output 'no default route' '^$' ip route show table all default
check_fails 'the checkout is read-only' 'Read-only' touch /opt/rnic/src/written
check_output 'an ordinary user sees the device' "$RNIC_DEV" \
	setpriv --reuid user --regid user --clear-groups ibv_devices
barrier finished

# Signals that a careless command sends must reach neither init nor what passes its output on.
survives() {
	trap : TERM HUP USR1
	"$@"
	pause 0.2
	trap - TERM HUP USR1
	(($(pgrep --count --exact lab-relay) == 2))
}
own_group() { [[ $(ps -o pgid= -p $$) -eq $$ ]]; }
check 'the command has a process group of its own' own_group
check_output 'and ignores no signal' '^SigIgn:.0+$' grep SigIgn /proc/self/status
check 'kill 0' survives kill -TERM 0
check 'kill -1' survives kill -HUP -1
check 'killall bash' survives killall -USR1 bash
check 'killall -9 cat dd' survives killall -q -KILL cat dd
# This goes off when the lab ends what the command has left.
(trap 'trap - TERM; kill 0' TERM; sleep 999 & wait) &
[[ $RNIC_KIND != rnic* ]] || check 'a model that is killed on request fails no run' rnic-ctl kill
