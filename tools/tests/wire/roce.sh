# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# Unmodified programs between two RoCE devices.

# shellcheck source=tools/tests/wire/lib.sh
source /opt/rnic/src/tools/tests/wire/lib.sh
# shellcheck source=tools/examples/nvme-setup.sh
source /opt/rnic/src/tools/examples/nvme-setup.sh
# shellcheck source=tools/examples/nfs-setup.sh
source /opt/rnic/src/tools/examples/nfs-setup.sh

# gid_of ADDRESS: its index in this node's table.
gid_of() { ibv_devinfo -v -d "$RNIC_DEV" | sed -En "s/.*GID\[ *([0-9]+)\]:\s+$1, RoCE v2/\1/p"; }
gid6=$(gid_of "$RNIC_ADDR6")

has_path_mtu() { [[ $(ibv_devinfo -d "$RNIC_DEV") =~ active_mtu:[[:space:]]+$PATH_MTU ]]; }

# use_mtu 1500|9000
use_mtu() {
	MTU=$1 PATH_MTU=$(($1 == 9000 ? 4096 : 1024))
	ip link set "$RNIC_NETDEV" mtu "$MTU"
	check "the path MTU is $PATH_MTU at MTU $MTU" retry 20 has_path_mtu
	barrier mtu
}

# serve_from NODE 4|6: chooses the server and the family for the cases that follow.
serve_from() {
	SERVER_NODE=$1 FAMILY=$2 SERVER_ADDRESS=$(peer "$1") GID=$RNIC_GID
	((FAMILY == 4)) || SERVER_ADDRESS=$(peer6 "$1") GID=$gid6
	SETTING="to node $1 ($(kind "$1")) over IPv$2 at MTU $MTU"
}

# roce_pingpong rc|uc|ud|srq: a message is three packets, or one datagram of the full MTU.
roce_pingpong() {
	local options=(-m "$PATH_MTU" -s $((2 * PATH_MTU + 5)))
	[[ $1 != ud ]] || options=(-s "$PATH_MTU")
	# The servers listen on IPv4 only, whatever the GID. Sleeping leaves the CPU to rxe.
	SERVER_ADDRESS='' pingpong "ibv_$1_pingpong" -e "${options[@]}"
}

# roce_perftest send|write|read|atomic [OPTION...]: 50 messages of several packets each.
roce_perftest() {
	local bytes=$((5 * PATH_MTU + 1)) options=("${@:2}")
	[[ $1 != atomic ]] || bytes=8
	[[ " $* " == *' -R '* ]] || options+=(-x "$GID")
	((FAMILY == 4)) || options+=(--ipv6-addr)
	perftest "ib_$1_bw" "$bytes" "${options[@]}"
}

# Those of the verbs beyond RC, UC and UD that both nodes have.
roce_further_verbs() {
	local option xsrq=(ibv_xsrq_pingpong -d "$RNIC_DEV" -g "$GID" -m "$PATH_MTU")
	SERVER_ADDRESS='' pingpong ibv_rc_pingpong -e -o -m "$PATH_MTU"
	roce_perftest write --odp
	rnic-verbs-tests roce::placement::either_side roce::paging::any_device || exit
	[[ $(kind 0) == "$(kind 1)" ]] || return 0
	for option in '-o -O' '-o -P' -j -t; do
		# shellcheck disable=SC2086 # These are words.
		SERVER_ADDRESS='' pingpong ibv_rc_pingpong $option
	done
	SERVER_ADDRESS='' twins ibv_xsrq_pingpong tcp 'success$' 'success$' "${xsrq[@]}" -p "$PORT"
	for option in send read; do roce_perftest $option --odp; done
	for option in write read atomic; do roce_perftest $option -c XRC; done
	# With an SRQ it needs whole packets: see Documentation/other-software.rst.
	perftest ib_send_bw $((5 * PATH_MTU)) -c XRC -x "$GID"
}

roce_rping() { pings rping "$SERVER_ADDRESS"; }

_finished='data transfers complete.*return status 0'

# Its port is fixed.
listens_udaddy() { PORT=7174 listens_cm; }
roce_udaddy() {
	pair udaddy udaddy "$_finished" "$_finished" \
		udaddy -S "$PATH_MTU" -b "$SERVER_ADDRESS" -- udaddy -S "$PATH_MTU" -s "$SERVER_ADDRESS"
}

# rdma_cm joins IPv4 groups only.
_group=239.1.2.3
listens_group() { [[ $(ip -4 maddress show dev "$RNIC_NETDEV") == *$_group* ]]; }
roce_mckey() {
	local command=(mckey -m "$_group" -b "$RNIC_ADDR" -S "$PATH_MTU")
	pair mckey group "$_finished" "$_finished" "${command[@]}" -- "${command[@]}" -s
}

plain_tcp() {
	local address=$SERVER_ADDRESS
	((FAMILY == 4)) || address=[$address]
	pair 'plain TCP on the RDMA address' tcp '^$' "^$(cksum </usr/bin/bash)\$" \
		socat -t 60 "TCP$FAMILY-LISTEN:$PORT" EXEC:cksum -- \
		socat -t 60 'OPEN:/usr/bin/bash!!STDOUT' "TCP$FAMILY:$address:$PORT"
}

# storage NAME PATTERN SERVE USE
storage() {
	on_server check "$1 is served, $SETTING" "$3"
	barrier served
	on_client check_output "$1 with verified data, $SETTING" "$2" "$4"
	barrier used
}

_serve_nvme() {
	if [[ -e $nvmet/ports/1 ]]; then
		nvme_close_port && nvme_listen "$SERVER_ADDRESS"
	else
		nvme_export "$SERVER_ADDRESS"
	fi
}

_use_nvme() {
	nvme_connect "$SERVER_ADDRESS" --queue-size 16 || return
	fio --filename="/dev/$NVME_DISK" --direct=1 --ioengine=libaio --iodepth="${NVME_DEPTH:-8}" --rw=randwrite --thread \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 --randseed="$PORT" \
		--name=mixed --bsrange="512-${NVME_LARGEST:-128k}" --size=1m
	local status=$?
	nvme_disconnect && return $status
}

roce_nvme() { storage NVMe-oF 'err= 0.*READ: .*WRITE: .*disconnected 1' _serve_nvme _use_nvme; }

_serve_nfs() { [[ -e /srv/export ]] || nfs_export; }

_use_nfs() {
	local source=$SERVER_ADDRESS:/ protocol=rdma folder=$SCRATCH/nfs
	((FAMILY == 4)) || source=[$SERVER_ADDRESS]:/ protocol=rdma6
	modprobe rpcrdma && mount --mkdir -t nfs -o "vers=4.2,proto=$protocol,port=20049" "$source" "$folder" || return
	head -c 1100003 /dev/urandom >"$SCRATCH/file"
	cp "$SCRATCH/file" "$folder" && dd if="$folder/file" iflag=direct bs=1M | cmp - "$SCRATCH/file"
	local status=$?
	grep -F "$folder" /proc/mounts
	umount "$folder" && return $status
}

roce_nfs() { storage NFS '1100003 bytes.*proto=rdma' _serve_nfs _use_nfs; }
