#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guests' half of the suite `roce-capture`: each program once, with each server, family and MTU
# in turn. Node 0 has the rnic adapter, and so sends most of the requests.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

use_mtu 9000
serve_from 1 4
roce_pingpong rc
roce_nvme
serve_from 0 6
roce_udaddy
roce_rping
plain_tcp

use_mtu 1500
serve_from 1 6
roce_pingpong uc
roce_perftest atomic -A CMP_AND_SWAP
roce_perftest write
serve_from 0 4
roce_pingpong ud
roce_perftest atomic -A FETCH_AND_ADD -R
exit 0
