# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The kernel verbs, from tools/ktest: on the local link in one guest, and on the wire between two.
# An argument selects the tests whose names start with it.
#
# seconds: 20
# lab: --nodes rnic --cpus 2
# lab: --nodes rnic-roce --cpus 2
# tier: all
# seconds: 30
# lab: --nodes rnic,rnic
# lab: --nodes rnic-roce,rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
prefix=${1:-}

# end ROLE OWN-ADDRESS PEER-ADDRESS PREFIX: runs this end of the tests.
end() { echo "$*" >/sys/kernel/debug/rnic_ktest/run; }

# passes ADDRESS-OF PREFIX: runs this node's ends. The function ADDRESS-OF gives a node's address.
passes() {
	local first last responder status=0
	first=$("$1" 0) last=$("$1" $((NODES - 1)))
	if ((RNIC_NODE == NODES - 1)); then
		end responder "$last" "$first" "$2" &
		responder=$!
	fi
	((RNIC_NODE != 0)) || end requester "$first" "$last" "$2" || status=1
	[[ -z ${responder-} ]] || wait "$responder" && return $status
}

on_vlan() { echo "198.19.5.$(($1 + 1))"; }
add_vlan() {
	ip link add vlan link "$RNIC_NETDEV" up type vlan id 5 &&
		ip address add "$(on_vlan "$RNIC_NODE")/24" dev vlan && retry 10 adapter_has 198.19.5.
}

# Where allocations can be made to fail, let that include those that may sleep.
for option in /sys/kernel/debug/fail{slab,_page_alloc}/ignore-gfp-wait; do
	[[ ! -e $option ]] || echo N >"$option"
done

check 'the module loads' insmod /opt/rnic/rnic_ktest.ko
barrier loaded
check 'the tests pass' passes peer "$prefix"
if is_roce && [[ -z $prefix ]]; then
	check 'datagrams pass over IPv6' passes peer6 datagrams::completion
	# The debug kernel has no VLANs.
	if [[ ! -e /sys/kernel/debug/kmemleak ]]; then
		check 'a VLAN is added' add_vlan
		barrier vlan
		check 'datagrams pass on a VLAN' passes on_vlan datagrams::completion
	fi
fi
dmesg --notime | sed -En 's/^rnic_ktest: (ok |not ok |# )/\1/p' | tee "$SCRATCH/results"
((RNIC_NODE != 0)) || check 'the requester has logged results' grep -q '^ok ' "$SCRATCH/results"
check 'the module unloads' rmmod rnic_ktest
check 'no object is left' nothing_is_left
