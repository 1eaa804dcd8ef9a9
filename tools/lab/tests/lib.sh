# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the suites share that test the lab from the host.

# shellcheck source=tools/tests/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tests/lib.sh"

lab() { "$LAB" run --cpus 1 --timeout 120 "$@"; }

# ends_with STATUS COMMAND...
ends_with() {
	"${@:2}"
	local status=$?
	echo "status $status"
	((status == $1))
}

# The processes below process $1, as lines of an id and a name.
descendants() {
	local child children
	read -ra children < <(cat /proc/"$1"/task/*/children 2>/dev/null)
	for child in "${children[@]}"; do
		echo "$child $(cat "/proc/$child/comm" 2>/dev/null)"
		descendants "$child"
	done
}

# start_lab ARGUMENT...: starts `lab` in the background, and waits for its QEMU. STARTED is the
# lab's process id, and PROCESSES lists its descendants.
start_lab() {
	env --default-signal=INT "$LAB" run --cpus 1 --timeout 120 "$@" &
	STARTED=$!
	retry 600 _has_settled && _has_qemu
}
_has_qemu() { PROCESSES=$(descendants "$STARTED") && [[ $PROCESSES == *qemu-system* ]]; }
_has_settled() { _has_qemu || has_ended "$STARTED"; }

# id_of NAME: the innermost of PROCESSES with that name.
id_of() { awk -v name="$1" '$2 == name { id = $1 } END { print id; exit !id }' <<<"$PROCESSES"; }

has_ended() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

# await_lab SECONDS: the started lab's status. It is killed if it has not ended by then.
await_lab() {
	retry "$1" has_ended "$STARTED" || kill -KILL "$STARTED"
	wait "$STARTED"
}
