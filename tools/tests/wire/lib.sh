# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the wire suites share.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

# pings NAME LISTEN-ADDRESS: verified sends, reads and writes, each of more than one frame.
# The client must show the last of them, since it reports a disconnection whenever that comes.
pings() {
	local options=(-p "$PORT" -C 3 -S 65000 -V -d) last='rdma write complete|server posted rdma write'
	pair "$1" cm "$last" 'ping data: rdma-ping-2:' \
		rping -s -a "$2" "${options[@]}" -- rping -c -v -a "$(server_address)" "${options[@]}"
}

# programs 4|6: the programs that connect through rdma_cm, with the server on SERVER_NODE.
programs() {
	local family=() operation over ended=$'test complete\nreturn status 0'
	SERVER_ADDRESS=$(peer "$SERVER_NODE")
	if (($1 == 6)); then
		SERVER_ADDRESS=$(peer6 "$SERVER_NODE")
		family=(--ipv6-addr)
	fi
	over="over IPv$1 to $(kind "$SERVER_NODE")"
	pings "rping $over" "$SERVER_ADDRESS"
	# Its server sends first, which MPA allows only in peer-to-peer mode. siw never asks for that.
	if [[ $(kind $((1 - SERVER_NODE))) != siw ]]; then
		pair "ucmatose $over" cm "$ended" "$ended" \
			ucmatose -p "$PORT" -c 2 -b "$SERVER_ADDRESS" -- ucmatose -p "$PORT" -c 2 -s "$SERVER_ADDRESS"
	fi
	for operation in send write read; do
		perftest "ib_${operation}_bw" 100000 -R "${family[@]}"
	done
}
