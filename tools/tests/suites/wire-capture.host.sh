#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Wireshark's dissectors, as a second opinion on every kind of message.
# seconds: 20

# shellcheck source=tools/tests/lib.sh
source "$(dirname "$0")/../lib.sh"

check 'two guests exchange every kind of message' \
	"$LAB" run --nodes rnic,rnic --model-arg=--crc --pcap "$SCRATCH/trace" --timeout 300 -- \
	rnic-verbs-tests private_data_arrives solicited_arming_waits_for_a_solicited_message \
	read_sees_the_write_before_it each_returns_the_old_value key_never_issued

# The heuristics of the protocols that run on iWARP would claim the tests' payloads.
decode() {
	"$LAB" exec --share "$SCRATCH" -- tshark -r trace -V -Y iwarp_mpa \
		-o tcp.try_heuristic_first:TRUE --disable-protocol rpcordma \
		--disable-protocol smb_direct >"$SCRATCH/decoded"
}
count() { grep -c -E "$1" "$SCRATCH/decoded"; }
check 'tshark reads the capture' decode

check 'an MPA request' count 'Request frame header'
check 'an MPA reply' count 'Reply frame header'
check 'an MPA rejection' count 'Connection rejected flag: True'
for opcode in 0 1 2 3 4 5 6 7 8 9 a b; do
	check "RDMAP opcode 0x$opcode" count "= OpCode: .*\(0x$opcode\)"
done
check 'a Terminate message of DDP names the STag' count 'DDP Tagged Buffer: Invalid STag'
check 'a Terminate message of RDMAP names the STag' count 'RDMA layer: Invalid STag'
check_output 'each frame has a good CRC' "^$(count 'ULPDU length:')\$" count 'Good CRC32'
check_fails 'nothing is malformed' '^0$' count 'Malformed|Bad CRC|Expert Info \(Error'
exit 0
