#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# lab: --nodes rnic
#
# rdma-core's own vendor-neutral tests, unmodified. tools/tests/programs/pyverbs.txt says which
# must pass and which cannot. All others must skip themselves, and are not counted.

# shellcheck source=tools/tests/lib.sh
source /opt/rnic/src/tools/tests/lib.sh

source=/usr/src/rdma-core/tests
modules=(addr atomic cq cq_events cqex device fork mr parent_domain pd qp qpex rdmacm
	relaxed_ordering shared_pd srq)
log=$SCRATCH/pyverbs.log

# The runner imports every test module beside it, so it gets a folder with only these.
mkdir "$SCRATCH/tests"
shopt -s extglob
cp "$source"/!(test_*).py "$SCRATCH/tests"
for module in "${modules[@]}"; do cp "$source/test_$module.py" "$SCRATCH/tests"; done
timeout 500 python3 "$SCRATCH/tests/run_tests.py" --dev "$RNIC_DEV" -v &>"$log"

# A test's name starts a line, and its verdict ends that line or a later one.
declare -A verdicts
while read -r test verdict; do verdicts[$test]=$verdict; done < <(awk '
	/^=====/ { exit }
	/^test_[a-z0-9_]+ \(tests\./ { test = $2; gsub(/^\(tests\.test_|\)$/, "", test) }
	test && /(^|\.\.\. )ok$/ { print test, "passes"; test = "" }
	test && /(^|\.\.\. )(FAIL|ERROR)$/ { print test, "fails"; test = "" }
	test && /(^|\.\.\. )skipped / { print test, "skips"; test = "" }' "$log")

# verdict_is TEST VERDICT
verdict_is() {
	[[ ${verdicts[$1]} != "$2" ]] || return 0
	echo "$1 ${verdicts[$1]:-did not run}, but is listed as: $2"
	sed -nE "/^(FAIL|ERROR): .*$1\)/,/^=====/p; /^test.*$1\)/,+1p" "$log"
	return 1
}

declare -A expected
while read -r verdict test; do
	[[ $verdict == @(passes|fails) ]] || continue
	expected[$test]=$verdict
	[[ $verdict == fails ]] || check "$test" verdict_is "$test" passes
done </opt/rnic/src/tools/tests/programs/pyverbs.txt

the_rest_as_listed() {
	local test status=0
	for test in "${!verdicts[@]}"; do
		[[ ${expected[$test]} == passes ]] || verdict_is "$test" "${expected[$test]:-skips}" || status=1
	done
	((${#verdicts[@]} == 154)) || ! tail "$log" || status=1
	return $status
}
check 'of all 154 tests, the rest skip or fail as listed' the_rest_as_listed
