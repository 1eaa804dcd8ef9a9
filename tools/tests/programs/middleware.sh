#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guests' half of the middleware suite. Node 0 leads, and reaches the others by ssh.
# shellcheck disable=SC2016 # Other shells expand the quoted commands.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

counter() { cat "/sys/class/infiniband/$RNIC_DEV/ports/1/hw_counters/$1"; }

# carries BYTES COMMAND...: it succeeds, and the adapter sends at least that much meanwhile.
carries() {
	local before sent
	before=$(counter tx_bytes) && "${@:2}" || return
	sent=$(($(counter tx_bytes) - before))
	echo "the adapter sent $sent bytes"
	((sent >= $1))
}

# on_node1 SERVER CLIENT...: runs a shell command there, and the client here once that listens.
on_node1() {
	local server status=0
	# shellcheck disable=SC2029 # The port and the command are this side's.
	ssh node1 "source /opt/rnic/src/tools/tests/programs/pair.sh; PORT=$PORT
		timeout 120 $1 & retry 100 _started tcp \$! && : >$RNIC_SYNC/listens.$PORT; wait \$!" &
	server=$!
	retry 120 test -e "$RNIC_SYNC/listens.$PORT" && timeout 100 "${@:2}" || status=$?
	PORT=$((PORT + 1))
	wait $server && return $status
}

# ucx VARIABLES TEST:BYTES...: one process runs them all, since UCX is slow to start.
ucx() {
	local test bytes=0 rows=''
	for test in "${@:2}"; do
		echo "${test%:*} -t ${test%:*} -s ${test#*:} -n 20 -w 2"
		bytes=$((bytes + 20 * ${test#*:}))
		rows+=".*${test%:*} +20 "
	done >"$RNIC_SYNC/batch"
	# Debian's ucx_perftest looks for an MPI job unless it has -P 0.
	local command=(env --split-string="$1" ucx_perftest -P 0 -p "$PORT" -f -b "$RNIC_SYNC/batch")
	check_output "ucx_perftest with $1: ${*:2}" "$rows" \
		carries $((bytes / 2)) on_node1 "${command[*]@Q}" "${command[@]}" node1
}

# libfabric ENDPOINT-TYPE BYTES
libfabric() {
	# Keeps rxm from racing its peer's disconnection: see Documentation/other-software.rst.
	local command=(env FI_OFI_RXM_CM_PROGRESS_INTERVAL=3000000
		fi_pingpong -p verbs -e "$1" -S "$2" -I 10 -c)
	check_output "fi_pingpong $1 $2" ' 10 +=10 ' \
		carries $((10 * $2)) on_node1 "${command[*]@Q} -B $PORT" "${command[@]}" -P "$PORT" node1
}

session() { ssh "$1" 'echo $HOSTNAME $RNIC_NODE $RNIC_GID $(ulimit -l) $(type -p rnic-ctl); grep SigIgn /proc/self/status'; }

((RNIC_NODE == 0)) || exit 0
verified="point-to-point: verified on $NODES.*collective: verified on $NODES.*one-sided: verified on $NODES"
for part; do
	case $part in
	ssh)
		check_output "a session has its node's variables and limits" \
			$'^node2 2 1 unlimited /opt/rnic/bin/rnic-ctl\nSigIgn:.0+$' session node2
		check_fails 'an ordinary user is not let in' 'Permission denied' \
			setpriv --reuid user --regid user --clear-groups \
			ssh -o BatchMode=yes -o StrictHostKeyChecking=no root@node1 true
		;;
	mpich | openmpi)
		check_output "the MPI example with $part" "$verified.*node2: the adapter sent" timeout 240 ./run "$part"
		check 'and UCX complains of nothing' lacks 'UCX +(ERROR|WARN)' echo "$OUTPUT"
		;;
	chaos=*)
		for ((seed = 1; seed <= ${part#*=}; seed++)); do
			for ((node = 0; node < NODES; node++)); do ssh -n "node$node" rnic-ctl chaos $seed; done
			check_output "the MPI example with mpich, chaos $seed" "chaos $seed.*$verified" \
				eval 'ssh -n node1 rnic-ctl faults && timeout 240 ./run mpich'
		done
		;;
	tcp)
		check_fails 'the example notices a job that runs over TCP' "$verified.*did not use RDMA" \
			env UCX_TLS=tcp,self timeout 240 ./run mpich
		;;
	ucx)
		ucx UCX_TLS=rc tag_lat:8 tag_bw:1048576 ucp_put_bw:65536 ucp_get:65536 ucp_fadd:8 ucp_cswap:8
		ucx UCX_TLS=ud tag_lat:8 tag_bw:1048576 ucp_am_bw:4096
		;;
	ucx6) ucx 'UCX_TLS=rc,ud UCX_IB_GID_INDEX=2' tag_bw:65536 ;;
	libfabric)
		libfabric msg 65536
		libfabric rdm 524288
		libfabric dgram 1024
		;;
	*) check "the part '$part' exists" false ;;
	esac
done
