#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The examples of classic mistakes: `why`, `--check` or chaos finds each, and none in its twin.
# seconds: 50
source "$(dirname "$0")/../lib.sh"

cp "$(dirname "$LAB")"/examples/mistakes/{Makefile,*.[ch]} "$SCRATCH"
lab() { "$LAB" run --share "$SCRATCH" --timeout 600 "$@"; }

lab --nodes rnic,rnic-roce --build 'make -j2' --check -- \
	bash /opt/rnic/src/tools/tests/programs/mistakes.sh 2>"$SCRATCH/errors"
check 'misuse gives the status 123' test $? = 123
check_output "the lab shows each node's findings" \
	'node 0 \(rnic\): --check has found:.*small-cq].*node 1 \(rnic-roce\): --check has found:.*small-cq]' \
	cat "$SCRATCH/errors"

# counts FILE: how many events of each phase and name a trace has.
counts() {
	"$LAB" exec --share "$SCRATCH" -- python3 -c '
import collections, json, sys
events = collections.Counter(own["ph"] + " " + own["name"] for own in json.load(open(sys.argv[1])))
print(*sorted(f"{name}: {count}" for name, count in events.items()), sep=", ")' "$1"
}
requests='^M process_name: 2, b SEND: 200, e SEND: 200, i completion: 400'
check_output 'a trace has the requests and completions' "$requests\$" counts rnic.json
check_output 'and on RoCE the packets' \
	"$requests, i received ACK: 200, i received SEND: 200, i sent ACK: 200, i sent SEND: 200\$" counts rnic-roce.json

check_fails 'the lab starts with faults, and says why a command has failed' \
	'chaos 7.wire delay 1ms.*latest failures:.*it ends 2656 bytes beyond region.*failed with status 1' \
	lab --cpus 1 --fault ' wire delay 1MS' --chaos 7 --check --no-check Small-CQ -- \
	sh -c 'rnic-ctl faults; ./small-cq; ./beyond-region'
check 'and overlooks what it is told to' lacks 'small-cq]' echo "$OUTPUT"
