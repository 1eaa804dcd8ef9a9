#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The manual's recipe for joining two hosts. Each host is the network namespace of one lab run, and
# a veth pair is the cable between them.
# seconds: 15

# One user namespace must own both ends of the cable.
((EUID == 0)) || exec unshare --map-auto --map-root-user bash "$0"

# shellcheck source=tools/tests/lib.sh
source "$(dirname "$0")/../lib.sh"

# recipe NAME: the commands of that block in the manual.
recipe() {
	sed -n "/:name: $1\$/,/^[^ ]/s/^   ip /ip /p" "$(dirname "$LAB")/../Documentation/networking.rst"
}

# model_of PID: the model among a lab's descendants.
model_of() {
	local child
	[[ $(<"/proc/$1/comm") != rnic-model ]] || { echo "$1" && return; }
	for child in $(pgrep -P "$1"); do model_of "$child" && return; done
	return 1
}

has_started() { [[ ! -e /proc/$1 ]] || model_of "$1" >/dev/null; }

# on_host N COMMAND...
on_host() { nsenter --target "${models[$1]}" --net --mount --root --wd "${@:2}"; }

recipe in-each-guest >"$SCRATCH/recipe"
cat >"$SCRATCH/guest" <<'END'
source /opt/rnic/src/tools/tests/wire/lib.sh
set -e -o pipefail
retry 200 test -e joined
GUEST=192.0.2.$1 NETDEV=$RNIC_NETDEV
ip address flush dev "$NETDEV"
source ./recipe
retry 20 grep -q "$GUEST" /sys/kernel/debug/rnic/*/addresses
options=(-a 192.0.2.1 -p "$PORT" -C 3 -S 60000 -V)
if (($1 == 1)); then
	rping -s "${options[@]}" &
	retry 60 listens_cm
	: >listening
	wait $!
else
	retry 200 test -e listening
	rping -c -v "${options[@]}" | cut -c -30
fi
END

labs=() models=()
for n in 1 2; do
	"$LAB" run --cpus 1 --timeout 240 --share "$SCRATCH" --model-arg=--net=192.0.2.0/24 -- \
		bash guest $n &>"$SCRATCH/log.$n" &
	labs[n]=$!
done

join() {
	local n
	for n in 1 2; do
		retry 1500 has_started "${labs[n]}"
		models[n]=$(model_of "${labs[n]}") || return
	done
	on_host 1 ip link add cable type veth peer name cable netns "${models[2]}" || return
	for n in 1 2; do
		# The lab keeps its namespace from answering ARP, which an ordinary host does.
		nsenter --target "${models[n]}" --net tee /proc/sys/net/ipv4/conf/all/arp_ignore <<<0 &&
			on_host "$n" ip address add "198.51.100.$n/24" dev cable &&
			on_host "$n" ip link set cable up &&
			GUEST=192.0.2.$n OTHER_GUEST=192.0.2.$((3 - n)) OTHER_HOST=198.51.100.$((3 - n)) \
				on_host "$n" sh -ec "$(recipe on-each-host)" || return
	done
}

outcome() {
	local status=0
	wait "${labs[$1]}" || status=$?
	cat "$SCRATCH/log.$1"
	return "$status"
}

check 'two hosts are joined' join || kill "${labs[@]}"
: >"$SCRATCH/joined"
check_output 'the client pings across them' 'ping data: rdma-ping-2:' outcome 2 || kill "${labs[1]}"
check 'the server answers' outcome 1
exit 0
