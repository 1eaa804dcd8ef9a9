#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The suite `neighbours` at length, while a loop on every core keeps the host busy.
# tier: all
# seconds: 500
source "$(dirname "$0")/../lib.sh"

# neighbours SECONDS NAME...
neighbours() {
	local names=("${@:2}")
	"$LAB" run --timeout 800 -- env RNIC_NEIGHBOUR_SECONDS="$1" \
		bash /opt/rnic/src/tools/tests/suites/neighbours.sh "${names[@]/#/neighbours::}" |
		sed -uE "s/^(not )?ok .*/&, for $1 s/"
}

# The build comes first, at full speed. The loops end with this shell.
"$LAB" exec -- true || exit
for ((core = 0; core < $(nproc); core++)); do
	while kill -0 $$ 2>/dev/null; do :; done &
done

set -o pipefail
status=0
neighbours 60 two_thousand_threads every_qp_fails doorbell || status=1
neighbours 5 callers connection huge full_cq events cqs requests hint || status=1
exit $status
