#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# SCSI over RDMA, on one node or two:
#
#   tools/rnic-lab run [--nodes rnic,rnic] -- /opt/rnic/src/tools/examples/scsi.sh srp
#   tools/rnic-lab run [--nodes rnic,rnic] --package open-iscsi -- /opt/rnic/src/tools/examples/scsi.sh iser
#
# Node 0 serves a RAM disk. The next node, or the only one, writes and verifies it.
set -euo pipefail
protocol=${1-}
protocol=${protocol,,}
[[ $protocol == srp || $protocol == iser ]] || { echo "usage: $0 srp|iser" >&2 && exit 2; }
read -ra nodes <<<"$RNIC_PEERS"
client=$((1 % ${#nodes[@]}))
lio=/sys/kernel/config/target
store=$lio/core/iblock_0/ram
iqn=iqn.2014-08.org.example:ram
# It appears once the target listens, and holds the target's name.
served=$RNIC_SYNC/$protocol

# await WHAT COMMAND...
await() {
	local deadline=$((SECONDS + 60))
	until "${@:2}"; do
		((SECONDS < deadline)) || { echo "gave up waiting for $1" >&2 && exit 1; }
		sleep 0.2
	done
}

# add_lun GROUP: offers the disk in that portal group.
add_lun() {
	if [[ ! -d $store ]]; then
		modprobe brd rd_nr=1 rd_size=65536
		modprobe target_core_iblock
		mkdir -p $store
		echo udev_path=/dev/ram0 >$store/control
		echo 1 >$store/enable
	fi
	mkdir -p "$1/lun/lun_0"
	ln -s $store "$1/lun/lun_0"
}

srp_serve() {
	local gid group
	modprobe ib_srpt
	gid=$(<"/sys/class/infiniband/$RNIC_DEV/ports/1/gids/0")
	# Under the second half of its GID, a port knows initiators by the address that they connect to.
	group=$lio/srpt/${gid:20}/tpgt_1
	add_lun "$group"
	echo 5555 >$lio/srpt/discovery_auth/rdma_cm_port
	mkdir -p "$group/acls/$RNIC_ADDR/lun_0"
	ln -s "$group/lun/lun_0" "$group/acls/$RNIC_ADDR/lun_0"
	echo 1 >"$group/enable"
	cat /sys/module/ib_srpt/parameters/srpt_service_guid
}

srp_log_in() {
	modprobe ib_srp
	echo "id_ext=$1,ioc_guid=$1,dest=${nodes[0]}:5555" >"/sys/class/infiniband_srp/srp-$RNIC_DEV-1/add_target"
}

srp_log_out() { echo 1 | tee /sys/class/srp_remote_ports/*/delete >/dev/null; }

iser_serve() {
	local group=$lio/iscsi/$iqn/tpgt_1
	modprobe ib_isert
	add_lun $group
	mkdir "$group/np/${nodes[0]}:3260"
	echo 1 >"$group/np/${nodes[0]}:3260/iser"
	echo 0 | tee $group/attrib/{authentication,demo_mode_write_protect} >/dev/null
	echo 1 >$group/attrib/generate_node_acls
	echo 1 >$group/enable
	echo $iqn
}

iser_log_in() {
	modprobe ib_iser
	echo "InitiatorName=iqn.2014-08.org.example:node$RNIC_NODE" >/etc/iscsi/initiatorname.iscsi
	mkdir -p /run/lock
	iscsid
	iscsiadm --mode node --targetname "$1" --portal "${nodes[0]}" --interface iser --op new
	iscsiadm --mode node --login
}

iser_log_out() { iscsiadm --mode node --logout; }

has_disk() { disk=$(compgen -G '/dev/sd?'); }
has_no_disk() { ! has_disk; }

if ((RNIC_NODE == 0)); then
	"${protocol}_serve" >"$served.new"
	mv "$served.new" "$served"
fi
((RNIC_NODE == client)) || exit 0

echo '== log in'
await 'the target' test -e "$served"
modprobe sd_mod
"${protocol}_log_in" "$(<"$served")"
await 'the disk' has_disk
rdma resource show qp type RC

echo '== write and verify, from 512 B to 1 MiB'
fio --name=mixed --filename="$disk" --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --thread \
	--bsrange=512-1m --size=32m --verify=crc32c --verify_fatal=1 --verify_state_save=0 | grep 'err='

echo '== log out'
"${protocol}_log_out"
await 'the disk to go' has_no_disk
