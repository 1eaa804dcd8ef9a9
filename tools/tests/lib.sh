# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the suites share. A suite prints `ok NAME` or `not ok NAME` for each case, and
# tools/tests/run counts those lines.

# shellcheck disable=SC2034 # The suites use these.
if [[ -v RNIC_NODE ]]; then
	read -ra _peers <<<"$RNIC_PEERS"
	read -ra _peers6 <<<"$RNIC_PEERS6"
	read -ra _kinds <<<"$RNIC_KINDS"
	NODES=${#_peers[@]}
	SCRATCH=/tmp
else
	LAB=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../rnic-lab")
	SCRATCH=$(mktemp -d)
	trap 'rm -rf "$SCRATCH"' EXIT
fi

# peer N, peer6 N, kind N: the IPv4 address, the IPv6 address and the kind of node N.
peer() { echo "${_peers[$1]}"; }
peer6() { echo "${_peers6[$1]}"; }
kind() { echo "${_kinds[$1]}"; }

# in_tier test|all: whether the run includes that tier. A suite that is started by hand has all.
in_tier() { [[ ${RNIC_TEST_TIER:-all} == @(all|"$1") ]]; }

# pause SECONDS: `sleep` without starting a program, which is slow in an emulated guest.
exec {_never}<> <(:)
pause() { read -r -t "$1" -u "$_never" || true; }

# Results go here from places whose output is being captured.
exec {_results}>&1

# A misspelt function would else lose its cases unseen, and pass after `!`.
command_not_found_handle() {
	echo "not ok the command '$1' exists" >&"$_results"
	return 127
}

# Runs a command in this shell, and leaves what it printed in OUTPUT.
_capture() {
	local _log=$SCRATCH/.output.$BASHPID.$((_captures += 1)) _status=0
	"${1-}" "${@:2}" >"$_log" 2>&1 || _status=$?
	OUTPUT=$(<"$_log")
	return $_status
}

# _report NAME PROBLEM COMMAND...: the case passed if PROBLEM is empty.
_report() {
	if [[ -z $2 ]]; then
		echo "ok $1"
		return
	fi
	local shown=$OUTPUT
	((${#shown} <= 32768)) || shown=${shown:0:16384}$'\n[...]\n'${shown: -16384}
	printf 'not ok %s\n# %s: %s\n# %s\n' "$1" "$2" "${*:3}" "${shown//$'\n'/$'\n# '}"
	return 1
}

# check NAME COMMAND...: COMMAND, which may be a function, must succeed.
check() { check_output "$1" '^' "${@:2}"; }

# check_output NAME PATTERN COMMAND...: COMMAND must succeed and print a match of PATTERN, an
# extended regular expression that is held against all of the output at once.
check_output() {
	local _problem=
	_capture "${@:3}" || _problem="status $?"
	[[ $_problem || $OUTPUT =~ $2 ]] || _problem="no match of '$2'"
	_report "$1" "$_problem" "${@:3}"
}

# check_fails NAME PATTERN COMMAND...: COMMAND must fail and print a match of PATTERN.
check_fails() {
	local _problem=
	_capture "${@:3}" && _problem='unexpected success'
	[[ $_problem || $OUTPUT =~ $2 ]] || _problem="no match of '$2'"
	_report "$1" "$_problem" "${@:3}"
}

# lacks PATTERN COMMAND...: COMMAND must succeed and print no match of PATTERN. Unlike
# `! COMMAND | grep`, it fails if COMMAND does.
lacks() {
	local _output
	_output=$("${@:2}") || return
	[[ $_output =~ $1 ]]
	(($? == 1)) || fail_with echo "$_output"
}

# fail_with COMMAND...: fails, with what COMMAND prints as the reason.
fail_with() {
	"$@"
	return 1
}

# retry SECONDS COMMAND...: repeats COMMAND until it succeeds, and fails if that takes too long.
retry() {
	local _deadline=$((SECONDS + $1))
	until "${@:2}"; do
		((SECONDS <= _deadline)) || return 1
		pause 0.1
	done
}

# port_is STATE: whether the node's RDMA device is there, with its port in that state.
port_is() {
	local _state=/sys/class/infiniband/$RNIC_DEV/ports/1/state
	[[ -e $_state && $(<"$_state") == *"$1" ]] 2>/dev/null
}

# Whether programs can use the device. Its port is active before ib_core has shown it to rdma_cm
# and uverbs. Renaming waits for that, and the same name changes nothing.
is_usable() { port_is ACTIVE && rdma dev set "$RNIC_DEV" name "$RNIC_DEV" 2>/dev/null; }
is_active() { retry 60 is_usable; }

# barrier NAME: waits until every node has reached it as often as this one. Ends the suite if a
# node has ended without doing so, or after five minutes.
barrier() {
	local mark=$RNIC_SYNC/barrier.${1//\//_} round=0 node deadline=$((SECONDS + 300))
	while [[ -e $mark.$round.$RNIC_NODE ]]; do round=$((round + 1)); done
	: >"$mark.$round.$RNIC_NODE"
	for ((node = 0; node < NODES; node++)); do
		until [[ -e $mark.$round.$node ]]; do
			if [[ -e /run/lab/node$node/status && ! -e $mark.$round.$node ]] || ((SECONDS > deadline)); then
				echo "not ok barrier $1: node $node did not come" >&"$_results"
				exit 1
			fi
			pause 0.05
		done
	done
}
