#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 40
# lab: --nodes rnic
#
# Unmodified programs in one guest. The short form runs each once, and the long form its variants.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

space='[[:space:]]+'

# in_order PATTERN...: a pattern that matches these one after the other.
in_order() {
	local pattern
	printf -v pattern '%s.*' "$@"
	echo "${pattern// /$space}"
}

describe_device() {
	local guid
	guid=$(<"/sys/class/infiniband/$RNIC_DEV/node_guid")
	check_output ibv_devices "$RNIC_DEV$space${guid//:/}" ibv_devices
	check_output 'ibv_devinfo -v' "$(in_order "hca_id: $RNIC_DEV" 'transport: iWARP' \
		'fw_ver: [0-9]+\.[0-9]+\.[0-9]+' "node_guid: $guid" 'vendor_id: 0x1af4' \
		'vendor_part_id: 4336' 'max_sge: 8' 'atomic_cap: ATOMIC_HCA' 'core_clock: 1000000kHZ' \
		'state: PORT_ACTIVE' 'link_layer: Ethernet' 'GID\[ 0\]')" ibv_devinfo -v
	check_output 'rdma link' "link $RNIC_DEV/1 state ACTIVE .*netdev $RNIC_NETDEV" rdma link
}

# The objects of a program that waits for its peer are listed, and go when it does.
list_resources() {
	local idle="$RNIC_DEV: pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0"
	ibv_rc_pingpong -d "$RNIC_DEV" -g 0 -p "$PORT" &>/dev/null &
	retry 60 listens_tcp
	check_output 'rdma resource' "$RNIC_DEV: pd 1 cq 1 qp 1 cm_id 0 mr 1 ctx 1" rdma resource
	check_output 'rdma resource show qp' "type RC state INIT .*pid $! comm ibv_rc_pingpong" \
		rdma resource show qp
	kill $!
	wait $!
	check_output 'rdma resource, with no program left' "$idle" rdma resource
}

rdmacm_examples() {
	local last='ping data: rdma-ping-9: JKLMNOP' ended='data transfers complete.*return status 0'
	pair 'rping -V' cm "server $last" "$last" \
		rping -s -a "$RNIC_ADDR" -p "$PORT" -C 10 -V -v -- \
		rping -c -a "$RNIC_ADDR" -p "$PORT" -C 10 -V -v
	pair ucmatose cm "$ended" "$ended" \
		ucmatose -p "$PORT" -c 4 -- ucmatose -p "$PORT" -c 4 -s "$RNIC_ADDR"
	pair 'rdma_server and rdma_client' cm $'start\nrdma_server: end 0' $'start\nrdma_client: end 0' \
		rdma_server -p "$PORT" -- rdma_client -p "$PORT" -s "$RNIC_ADDR"

	local row='custom +64k +10 +5 +6\.2m +[0-9.]+s' rstream=(rstream -p "$PORT" -S 65536 -C 10 -I 5 -T v)
	pair rstream cm "$row" "$row" "${rstream[@]}" -- "${rstream[@]}" -s "$RNIC_ADDR"
}

perftest_with_rdma_cm() {
	local operation
	for operation in send write read; do perftest "ib_${operation}_bw" 65536 -R; done
	perftest ib_send_lat 64 -R -e
	in_tier all || return 0
	for operation in send write read; do perftest "ib_${operation}_lat" 64 -R; done
	# perftest has no events for WRITE.
	perftest ib_read_bw 65536 -R -e
	perftest ib_read_lat 64 -R -e
	# With -e this client can sleep for ever: see Documentation/other-software.rst.
	SERVER_OPTION=-e perftest ib_send_bw 65536 -R
}

# libfabric ENDPOINT-TYPE SIZE SIZE-AS-PRINTED
libfabric() {
	local row="$3 +10 +=10 " command=(fi_pingpong -p verbs -e "$1" -S "$2" -I 10 -c)
	# Keeps rxm from racing its peer's disconnection: see Documentation/other-software.rst.
	FI_OFI_RXM_CM_PROGRESS_INTERVAL=3000000 pair "fi_pingpong $1 $2" tcp "$row" "$row" \
		"${command[@]}" -B "$PORT" -- "${command[@]}" -P "$PORT" "$RNIC_ADDR"
}

qperf_rc() {
	local tests=(rc_{bi_bw,bw,lat} rc_rdma_{read_bw,read_lat,write_bw,write_lat,write_poll_lat}
		{rc_compare_swap,rc_fetch_add}_mr ver_rc_{compare_swap,fetch_add}) test report=
	in_tier all || tests=(rc_bi_bw ver_rc_compare_swap)
	for test in "${tests[@]}"; do report+="$test:${space}[a-z_]+ += +[0-9.]*[1-9][^:]*"; done
	pair 'qperf -cm1' tcp '^$' "$report" qperf -lp "$PORT" -- \
		qperf -lp "$PORT" "$RNIC_ADDR" -cm1 -t 1 -to 30 "${tests[@]}" quit
}

describe_device
rdmacm_examples
perftest_with_rdma_cm
without_rdma_cm
if in_tier all; then
	libfabric msg 65536 64k
	libfabric rdm 64 64
fi
# Past the eager limit, the receiver reads the message.
libfabric rdm 524288 512k
qperf_rc
list_resources
