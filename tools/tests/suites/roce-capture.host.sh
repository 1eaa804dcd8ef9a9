#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Unmodified programs against rxe, and a second opinion on every packet between them.
# seconds: 40

# shellcheck source=tools/tests/lib.sh
source "$(dirname "$0")/../lib.sh"
mac=02:00:00:00:00:01

if [[ ${1-} != inside ]]; then
	"$LAB" run --nodes rnic-roce,rxe --pcap "$SCRATCH/trace" --timeout 600 -- \
		bash /opt/rnic/src/tools/tests/wire/roce-once.sh
	check 'the guests end well' test $? = 0
	"$LAB" exec --share "$SCRATCH" -- bash /opt/rnic/src/tools/tests/suites/roce-capture.host.sh inside
	exit
fi
set -o pipefail

# The heuristics of other protocols would claim the programs' payloads.
decode() {
	tshark -r trace -Y 'udp.dstport == 4791' -o ip.check_checksum:TRUE -o udp.ignore_ipv6_zero_checksum:TRUE \
		--disable-heuristic={{rpcrdma,smb_direct,smcr,fc}_infiniband,eth_over_ib,mellanox_eoib} \
		-T fields -E separator=';' \
		-e eth.src -e infiniband.bth.opcode -e _ws.col.info -e _ws.malformed -e _ws.expert.message >decoded
}
count() { grep -c -E "$1" decoded; }
check 'tshark reads the capture' decode

# RC's sends, writes, reads, acknowledgements and atomics, UC's sends, and UD's.
for opcode in 0 1 2 4 6 7 8 12 13 14 15 16 17 18 19 32 33 34 100; do
	check "the adapter sends opcode $opcode" count "^$mac;$opcode;"
done
check "the connection manager's request" count "^$mac;100;CM: ConnectRequest"
check "the connection manager's reply" count "^$mac;100;CM: ConnectReply"
check 'nothing is malformed, or remarkable' lacks . sed '/;;$/d' decoded

# Puts each packet in a file, as the ICRC sees it: behind eight bytes of ones, and with ones in the
# fields that may change on the way.
mask() {
	local udp='(.{4}12b7.{4}).{4}(.{8})..' line number=0
	mkdir packets && tshark -r trace --disable-protocol ip --disable-protocol ipv6 -T fields -e data.data |
		sed -En -e "s/^45..(.{12})..11.{4}(.{16})$udp/45ff\1ff11ffff\2\3ffff\4ff/p" \
			-e "s/^6.{7}(.{4})11..(.{64})$udp/6fffffff\111ff\2\3ffff\4ff/p" |
		sed 's/^/ffffffffffffffff/; s/../\\x&/g' >masked || return
	while read -r line; do
		number=$((number + 1))
		printf %b "$line" >"packets/$number"
	done <masked
}

# The CRC-32 of any bytes that end with their own is 0x2144df1c. rxe's packets prove the method.
residues() { find packets -type f -exec cksum --algorithm crc32b {} + | cut -d ' ' -f 1 | uniq -c; }
check 'the packets are taken apart' mask
check_output 'each packet has the right ICRC' "^ *$(count .) $((0x2144df1c))\$" residues
exit 0
