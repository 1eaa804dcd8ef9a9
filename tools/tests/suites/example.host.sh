#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# A user's own program, through the CI recipe.
# tier: all
# seconds: 30
source "$(dirname "$0")/../lib.sh"
checkout=$(dirname "$LAB")/..

cp -r "$checkout/tools/examples/echo" "$SCRATCH/my program, v2"
cd "$SCRATCH" || exit
check_output 'the recipe builds and runs it' \
	"answer is 'hello from rnic,rnic'.*answer is 'hello from rnic,siw'" './my program, v2/ci' "$checkout" || exit
check_output 'the server has the length' 'received 20 bytes.*received 19 bytes' echo "$OUTPUT"
check_output 'the capture has the messages' 'Send.*Send' \
	"$LAB" exec --share . -- tshark -r rnic,rnic.pcap -Y iwarp_rdma
