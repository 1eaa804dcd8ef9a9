#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The recovery suite on the debug kernel. The lab fails the run on any report or leak.
# tier: all
# seconds: 400
# lab: --kernel debug --timeout 1800
# lab: --kernel debug --timeout 1800 --nodes rnic-roce

# shellcheck source=tools/tests/suites/recovery.sh
source /opt/rnic/src/tools/tests/suites/recovery.sh
