#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# tier: all
# seconds: 90
# lab: --nodes rnic-roce,rxe
#
# Checked RC traffic recovers from a bad network, with a peer whose recovery is not ours.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

has_counted() { rnic-ctl counters | grep -E "^$1 [1-9]"; }

use_mtu 9000
for server in 0 1; do
	serve_from $server 4
	SETTING+=', impaired'
	if ((RNIC_NODE == 0)); then
		# The connection manager waits seconds for each datagram that it loses.
		for kind in send write read atomic response ack nak; do
			for harm in loss reorder duplicate; do
				rnic-ctl wire $harm 5% --kind $kind --seed $((++seed)) || echo "not ok wire $harm"
			done
		done
	fi
	barrier impaired
	roce_rping
	roce_nvme
	roce_nfs
done
if ((RNIC_NODE == 0)); then
	for counter in harmed retransmits out_of_sequence duplicates; do
		check "$counter are counted" has_counted $counter
	done
fi
exit 0
