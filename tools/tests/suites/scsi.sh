# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The examples of SRP and iSER.
# tier: all
# seconds: 40
# lab: --nodes rnic,rnic --package open-iscsi
# lab: --nodes rnic-roce,rnic-roce --package open-iscsi
source /opt/rnic/src/tools/tests/lib.sh
example=/opt/rnic/src/tools/examples/scsi.sh

# The counter is in units of four bytes.
received_mib() { echo $(($(<"/sys/class/infiniband/$RNIC_DEV/ports/1/counters/port_rcv_data") >> 18)); }

for protocol in srp iser; do
	if ((RNIC_NODE == 0)); then
		check "$protocol: the target starts" $example $protocol
	else
		before=$(received_mib)
		check_output "$protocol: the disk verifies" 'state RTS.*err= 0.*log out' $example $protocol
		check "$protocol: RDMA has carried it" test $(($(received_mib) - before)) -ge 31
	fi
	barrier $protocol
done
