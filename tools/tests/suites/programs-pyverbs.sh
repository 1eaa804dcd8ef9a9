#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 45
# lab: --nodes rnic-roce
# tier: all
# seconds: 40
# lab: --nodes rnic
#
# rdma-core's own vendor-neutral tests, unmodified. tools/tests/programs/pyverbs.txt says which
# must pass and which cannot. All others must skip themselves, and are not counted.

# shellcheck source=tools/tests/lib.sh
source /opt/rnic/src/tools/tests/lib.sh

source=/usr/src/rdma-core/tests
shopt -s extglob

# The runner imports every test module beside it, so it gets a folder with only those named.
run_modules() {
	local folder=$SCRATCH/$1/tests module files=("$source"/!(test_*).py)
	for module; do files+=("$source/test_$module.py"); done
	mkdir -p "$folder"
	cp "${files[@]}" "$folder"
	timeout 500 python3 "$folder/run_tests.py" --dev "$RNIC_DEV" -v &>"$SCRATCH/$1.log"
}

# When one side of an rdma_cm test gives up, the other waits long for it. Use that time.
echo 16 >/proc/sys/vm/nr_hugepages
run_modules rdmacm &
run_modules addr atomic cq cq_events cqex device fork mr odp parent_domain pd qp \
	qpex relaxed_ordering shared_pd srq
wait $!
logs=("$SCRATCH"/*.log)

# A test's name starts a line, and its verdict ends that line or a later one.
declare -A verdicts
while read -r test verdict; do verdicts[$test]=$verdict; done < <(awk '
	/^=====/ { nextfile }
	/^test_[a-z0-9_]+ \(tests\./ { test = $2; gsub(/^\(tests\.test_|\)$/, "", test) }
	test && /(^|\.\.\. )ok$/ { print test, "passes"; test = "" }
	test && /(^|\.\.\. )(FAIL|ERROR)$/ { print test, "fails"; test = "" }
	test && /(^|\.\.\. )skipped / { print test, "skips"; test = "" }' "${logs[@]}")

# verdict_is TEST VERDICT
verdict_is() {
	[[ ${verdicts[$1]} != "$2" ]] || return 0
	echo "$1 ${verdicts[$1]:-did not run}, but is listed as: $2"
	sed -nE "/^(FAIL|ERROR): .*$1\)/,/^=====/p; /^test.*$1\)/,+1p" "${logs[@]}"
	return 1
}

declare -A expected
while read -r verdict on_roce test; do
	[[ $verdict != '#'* && $test ]] || continue
	[[ $RNIC_KIND != rnic-roce ]] || verdict=$on_roce
	expected[$test]=$verdict
	[[ $verdict != passes ]] || check "$test" verdict_is "$test" passes
done </opt/rnic/src/tools/tests/programs/pyverbs.txt

the_rest_as_listed() {
	local test status=0
	for test in "${!verdicts[@]}"; do
		[[ ${expected[$test]} == passes ]] || verdict_is "$test" "${expected[$test]:-skips}" || status=1
	done
	((${#verdicts[@]} == 171)) || fail_with tail "${logs[@]}" || status=1
	return $status
}
check 'of all 154 tests and the 17 of paging, the rest skip or fail as listed' the_rest_as_listed
