#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# tier: all
# seconds: 90
# lab: --nodes rnic-roce,rxe
# lab: --nodes rnic-roce,rnic-roce
#
# Checked RC traffic survives loss, reordering and duplication, also with a peer whose recovery is
# not ours.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

has_counted() { rnic-ctl counters | grep -E "^$1 [1-9]"; }

# impair [OPTION...]: each option makes a rule of loss, which it narrows.
impair() {
	local harms=(reorder duplicate "${@/#/loss }") harm
	(($#)) || harms+=(loss)
	rnic-ctl wire clear || return
	for harm in "${harms[@]}"; do
		# shellcheck disable=SC2086 # These are words.
		rnic-ctl wire $harm 5% --seed "$SERVER_NODE" || return
	done
}

# rxe fails if it has to go back over a fast registration: see Documentation/other-software.rst.
[[ $RNIC_KIND != rxe ]] || NVME_DEPTH=1

use_mtu 9000
for server in 0 1; do
	serve_from $server 4
	SETTING+=', impaired'
	# No datagram may be lost, since rping's DREQ is sent only once: see Documentation/other-software.rst.
	((RNIC_NODE != 0)) ||
		check "the network is bad for RC, $SETTING" impair --kind={send,write,read,response,ack,nak}
	barrier impaired
	roce_rping
	barrier pinged
	((RNIC_NODE != 0)) || check "the network is bad, $SETTING" impair
	barrier impaired
	# A late ACK amid a READ's responses ends rxe's QP: see Documentation/other-software.rst.
	[[ $(kind $server) != rxe ]] || NVME_LARGEST=4k
	roce_nvme
done
[[ $RNIC_KIND == rxe ]] || check 'the NVMe host has never reconnected' lacks 'error recovery' dmesg
if ((RNIC_NODE == 0)); then
	for counter in harmed retransmits out_of_sequence duplicates; do
		check "$counter are counted" has_counted $counter
	done
fi
