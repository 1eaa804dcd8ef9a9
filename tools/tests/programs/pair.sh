# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# Runs packaged programs as a server and a client, and checks what both print.

# shellcheck source=tools/tests/lib.sh
source /opt/rnic/src/tools/tests/lib.sh

# The server runs on this node. With two nodes the other is the client; a suite may change sides.
SERVER_NODE=0
# Where the server is. Empty means its node's IPv4 address.
SERVER_ADDRESS=
# Each pair gets a port of its own.
PORT=18600
# The GID index for the ping-pong programs.
GID=0
# If set, it ends the name of each case.
SETTING=

server_address() { echo "${SERVER_ADDRESS:-$(peer "$SERVER_NODE")}"; }
on_server() { ((RNIC_NODE != SERVER_NODE)) || "$@"; }
on_client() { ((RNIC_NODE == SERVER_NODE)) || "$@"; }

# Whether the server listens yet, on a plain socket or through rdma_cm.
listens_tcp() {
	local pattern
	printf -v pattern ':%04X [0:]+ 0A ' "$PORT"
	[[ $(</proc/net/tcp)$(</proc/net/tcp6) =~ $pattern ]]
}
listens_cm() { [[ $(rdma resource show cm_id state LISTEN) == *":$PORT "* ]]; }

_started() { "listens_$1" || [[ ! -e /proc/$2 ]]; }

# _side LABEL STATUS PATTERN FILE: shows one side's output, and judges it.
_side() {
	local output
	output=$(<"$4")
	printf '%s, status %s:\n%s\n' "$1" "$2" "$output"
	(($2 == 0)) || return
	[[ $output =~ $3 ]] || fail_with echo "no match of '$3'"
}

_pair() {
	local listener=$1 served=$2 answered=$3 server=() pid='' status=0 failed=0
	shift 3
	while [[ $1 != -- ]]; do server+=("$1") && shift; done
	shift

	if ((RNIC_NODE == SERVER_NODE)); then
		timeout 120 "${server[@]}" &>"$SCRATCH/server" &
		pid=$!
		retry 60 _started "$listener" $pid || echo 'the server does not listen'
	fi
	((NODES == 1)) || barrier "$PORT"
	if ((NODES == 1 || RNIC_NODE != SERVER_NODE)); then
		timeout 90 "$@" &>"$SCRATCH/client" || status=$?
		_side client $status "$answered" "$SCRATCH/client" || failed=1
		((status == 0)) || [[ -z $pid ]] || kill "$pid" 2>/dev/null
	fi
	if [[ $pid ]]; then
		wait "$pid"
		_side server $? "$served" "$SCRATCH/server" || failed=1
	fi
	return $failed
}

# pair NAME tcp|cm SERVER-PATTERN CLIENT-PATTERN SERVER... -- CLIENT...
# Both commands must use $PORT, succeed and print their pattern. Every node must call it.
pair() {
	check "$1${SETTING:+, $SETTING}" _pair "${@:2}"
	PORT=$((PORT + 1))
}

# twins NAME tcp|cm SERVER-PATTERN CLIENT-PATTERN COMMAND...: the client only adds the address.
twins() { pair "$@" -- "${@:5}" "$(server_address)"; }

# perftest PROGRAM SIZE [OPTION...]: it must succeed, and report a row for SIZE with a result that
# is finite and above zero. SERVER_OPTION, if set, is for the server alone.
perftest() {
	check "$*${SERVER_OPTION:+, the server with $SERVER_OPTION}${SETTING:+, $SETTING}" _perftest_with_clock "$@"
}

# A stall while perftest measures its clock makes every rate zero and every latency infinite. It
# says so, and only then is the pair run again.
_perftest_with_clock() {
	local status no_clock
	for _ in 1 2 3; do
		no_clock=$RNIC_SYNC/no-clock.$PORT status=0
		_perftest "$@" >"$SCRATCH/perftest" || status=$?
		[[ $(<"$SCRATCH/perftest") != *'Correlation coefficient'* ]] || : >"$no_clock"
		((NODES == 1)) || barrier "clock.$PORT"
		PORT=$((PORT + 1))
		[[ -e $no_clock ]] || break
	done
	((status == 0)) || fail_with cat "$SCRATCH/perftest"
}

_perftest() {
	local iterations=50 listener=tcp size=(-s "$2") row served
	local gap='[[:blank:]]+' number='[0-9]+\.[0-9]+' positive='([0-9]+\.0*[1-9]|[1-9][0-9]*\.)'
	[[ " ${*:3} " != *' -R '* ]] || listener=cm
	[[ $1 != ib_atomic_* ]] || size=()
	# The third result is the typical latency, or the message rate. A low bandwidth rounds to zero.
	row="#bytes.*[[:space:]]$2 +$iterations$gap$number$gap$number$gap$positive"
	# These servers take no part, and report nothing.
	[[ $1 == ib_@(read|atomic)_lat ]] && served='remote address' || served=$row
	local command=("$1" -d "$RNIC_DEV" -F -p "$PORT" -n "$iterations" "${size[@]}" "${@:3}")
	_pair $listener "$served" "$row" \
		"${command[@]}" ${SERVER_OPTION:+"$SERVER_OPTION"} -- "${command[@]}" "$(server_address)"
}

# pingpong PROGRAM [OPTION...]: 100 exchanges, by default of 4 KiB, whose data the server checks.
pingpong() {
	local bytes=4096 report
	[[ ! " $* " =~ \ -s\ ([0-9]+) ]] || bytes=${BASH_REMATCH[1]}
	report=$'\n'$((200 * bytes))$' bytes in [^\n]*\n100 iters in [^\n]*'
	[[ " $* " != *' -t '* ]] ||
		report+=$'\nMax receive completion clock cycles = [1-9][0-9]*\nMin[^\n]*\nAverage[^\n]*'
	# Bad data is only reported, after the figures.
	twins "$*" tcp "$report\$" "$report\$" "$@" -d "$RNIC_DEV" -g "$GID" -p "$PORT" -n 100 -c
}

# The programs that exchange a GID and a QP number themselves, as on InfiniBand.
without_rdma_cm() {
	pingpong ibv_rc_pingpong
	pingpong ibv_rc_pingpong -e
	pingpong ibv_rc_pingpong -N
	pingpong ibv_rc_pingpong -t
	pingpong ibv_srq_pingpong
	perftest ib_write_lat 64
	perftest ib_atomic_bw 8 -A FETCH_AND_ADD
	in_tier all || return 0
	local operation
	for operation in send write read; do perftest "ib_${operation}_bw" 65536; done
	perftest ib_send_lat 64
	perftest ib_read_lat 64
	perftest ib_atomic_lat 8 -A CMP_AND_SWAP
}
