#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# tier: all
# seconds: 35
# lab: --nodes rnic,rnic
#
# Unmodified programs that connect without rdma_cm, between two guests.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

without_rdma_cm
