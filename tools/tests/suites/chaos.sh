#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Unmodified programs pass under chaos. The argument is the number of seeds.
# tier: all
# seconds: 40
# lab: --nodes rnic,rnic
# lab: --nodes rnic-roce,rnic-roce

# shellcheck source=tools/tests/programs/stock.sh
source /opt/rnic/src/tools/tests/programs/stock.sh

for ((seed = 1; seed <= ${1:-2}; seed++)); do
	SETTING="chaos $seed"
	check "$SETTING begins" rnic-ctl chaos $seed
	each_program true
done
