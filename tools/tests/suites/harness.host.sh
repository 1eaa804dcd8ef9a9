#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The runner and lib.sh, on suites that are made up. A check that cannot fail would hide any fault.
# tier: check
# seconds: 2
# shellcheck disable=SC2016 # The made-up suites expand the quoted words.
source "$(dirname "$0")/../lib.sh"
tests=$SCRATCH/tests
mkdir -p "$tests/suites"
cp "$(dirname "$0")"/../{run,lib.sh} "$tests"

# It boots nothing, and reports its arguments as a case.
printf '%s\n' '#!/bin/sh' 'echo "ok lab $*"' >"$SCRATCH/rnic-lab"
chmod +x "$SCRATCH/rnic-lab"

# suite FILE LINE...
suite() { printf '%s\n' "${@:2}" >"$tests/suites/$1"; }
run() { RNIC_TEST_JOBS=1 "$tests/run" "$@"; }
start_again() { rm "$tests"/suites/*; }

suite good.host.sh 'echo ok a; echo ok b'
suite bad.host.sh 'echo ok c; echo not ok d'
suite dying.host.sh 'echo ok e; exit 3'
suite silent.host.sh 'echo hello'
check_output 'the runner counts passes' $'\n2 passed, 0 failed$' run good
check_fails 'and each kind of failure' $'\n4 passed, 3 failed$' run
check_fails 'an unknown suite' "no suite 'god'; there are: bad dying good silent" run god
check_fails 'an unknown tier' 'takes check, test or all' run --tier most
check_fails 'a tier without a run' "'check' has no run" run --tier check

start_again
suite host.host.sh '# tier: check' '# seconds: 9' 'echo "ok host in $RNIC_TEST_TIER"'
suite guest.sh '# seconds: 10' '# lab: --cpus 1 -- short form' '# tier: all' '# seconds: 100' \
	'# lab: --kernel debug'
check_output 'check has its own runs' $'ok host in check\n[^\n]*\n1 passed' run --tier check
check_output 'test has those too, the longest first' \
	$'--cpus 1 -- env RNIC_TEST_TIER=test bash [^ ]*/guest.sh short form\n.*ok host in test.*\n2 passed' run
check 'and prepares no debug kernel' lacks debug run
check_output 'all has every run' \
	$'^ok lab exec --kernel debug .*lab run [^\n]* debug .*short form.*ok host in all.*\n3 passed' run --tier=all
check_output 'a named suite has every run' $'\n2 passed' run guest
check_output 'unless a tier is named too' $'\n1 passed' run guest --tier test
suite light.host.sh 'echo ok with --kernel none'
check_output 'a suite without a kernel prepares none' '^ok lab exec --kernel none ' run light
check_output 'unless another needs one' '^ok lab exec --kernel stock ' run light host

# refused NAME PATTERN LINE...
refused() { suite wrong.sh "${@:3}" && check_fails "$1" "wrong.sh: .*$2" run wrong; }
refused 'a misspelt tier' "'All' is not" '# tier: All'
refused 'a misspelt time' "'1 min' is no number" '# seconds: 1 min'
refused 'a tier after the last run' 'there is none' '# lab: --cpus 1' '# tier: all'
refused 'the debug kernel in another tier' 'only the tier' '# lab: --kernel debug'

# fails LINE: a suite that passes but for this line.
fails() {
	suite line.host.sh "source '$tests/lib.sh'" "$1" 'check last true'
	check_fails "this fails: $1" $'\nFAILED line: ' run line
}
fails 'check name false'
fails 'check name'
fails 'check_output name yes echo no'
fails 'check_output name yes eval "echo yes; false"'
fails 'check_fails name yes echo yes'
fails 'check_fails name yes false'
fails 'check name lacks yes echo yes'
fails 'check name lacks yes false'
fails 'check name lacks "(" echo no'
fails 'check name fail_with true'
fails 'check name retry 0 false'
fails 'chekc name true'
fails 'check name eval ! misspelt'
