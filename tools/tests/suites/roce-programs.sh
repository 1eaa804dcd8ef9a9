#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# tier: all
# seconds: 200
# lab: --nodes rnic-roce,rxe
# seconds: 100
# lab: --nodes rnic-roce,rnic-roce
#
# Every program between two RoCE guests, over IPv4 and IPv6, at MTU 9000 and 1500. Nodes of
# different kinds take turns to serve. Arguments name the MTUs. The suite `roce-capture` has each
# program once.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

every_program() {
	local name
	for name in rc uc ud srq; do roce_pingpong $name; done
	for name in send write read atomic; do roce_perftest $name; done
	roce_rping
	roce_udaddy
	# rxe as the sender can lose its messages: see Documentation/other-software.rst.
	[[ $FAMILY == 6 || $(kind $((1 - SERVER_NODE))) == rxe ]] || roce_mckey
	plain_tcp
	roce_nvme
	roce_nfs
}

(($#)) || set -- 9000 1500
for mtu; do
	use_mtu "$mtu"
	for server in 0 1; do
		for family in 4 6; do
			serve_from $server $family
			every_program
		done
		# Several full windows, which rxe is slow to take.
		((mtu != 9000)) || perftest ib_write_bw 262144 -x "$GID" --ipv6-addr
		serve_from $server 4
		((mtu != 9000)) || roce_further_verbs
		[[ $(kind 0) != "$(kind 1)" ]] || break
	done
done
exit 0
