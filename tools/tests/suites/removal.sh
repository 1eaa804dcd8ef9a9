# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# The adapter goes away in every way that it can, each time under NVMe load and user load at once.
# Every consumer must be let go, no byte may be wrong, and an adapter that returns must work.
#
# seconds: 50
# lab: --nodes rnic
# tier: all
# seconds: 80
# lab: --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh
# shellcheck source=tools/examples/nvme-setup.sh
source /opt/rnic/src/tools/examples/nvme-setup.sh

has() { [[ -e $1 && $(<"$1") == *$2* ]]; }
has_ended() { ! kill -0 "$1" 2>/dev/null; }

# Above the load's 2 MiB, the disk holds bytes that nothing may change.
sentinel() { dd "if=$1" bs=1M skip=2 count=1 iflag=direct status=none; }

start_loads() {
	PORT=$((PORT + 1))
	stdbuf -oL ibv_asyncwatch &>"$SCRATCH/events" &
	users=($!)
	rping -s -a "$RNIC_ADDR" -p "$PORT" -S 4000 -V &>"$SCRATCH/server" &
	users+=($!)
	# A controller that saw its connection end before the device went would otherwise stay, and retry.
	nvme_connect "$RNIC_ADDR" --queue-size 32 --ctrl-loss-tmo 0 || return
	sentinel "/dev/$NVME_DISK" | cmp - "$SCRATCH/sentinel" || return
	nvme_start_load && retry 30 listens_cm || return
	rping -c -a "$RNIC_ADDR" -p "$PORT" -S 4000 -V -v &>"$SCRATCH/client" &
	users+=($!)
	retry 30 has "$SCRATCH/client" 'rdma-ping-3:' || fail_with show_users || return
	retry 30 has "$SCRATCH/events" 'async event FD'
}

show_users() {
	cut -c 1-80 "$SCRATCH"/{events,server,client}
	ps -Lo stat,time,wchan:32,comm -p "${users[*]} $nvme_load"
}

show_nvme() {
	grep . /sys/class/nvme/*/state
	ps -Lo stat,wchan:32,comm -p "$nvme_load"
	dmesg | grep -v 'I/O Error\|transport error' | tail -n 20
}

# The kernel deletes the controller, so fio ends with an error, and not with a wrong byte. Which
# error depends on the moment: EIO, ENOSPC once the disk has shrunk, or ENOLINK without multipath.
nvme_is_let_go() {
	retry 90 has_ended "$nvme_load" && retry 30 test ! -e "/sys/class/nvme/$NVME_CONTROLLER" ||
		fail_with show_nvme || return
	nvme_stop_load >"$SCRATCH/fio"
	cat "$SCRATCH/fio"
	grep -qE 'err= ?(5|28|67) ' "$SCRATCH/fio" && ! has "$SCRATCH/fio" verify &&
		sentinel /dev/ram0 | cmp - "$SCRATCH/sentinel"
}

# Their contexts have stayed open until now.
users_are_let_go() {
	retry 30 has "$SCRATCH/events" IBV_EVENT_DEVICE_FATAL || return
	kill "${users[@]}" 2>/dev/null
	wait "${users[@]}"
	lacks 'data mismatch' sed '/^ping data/d' "$SCRATCH/client"
}

# The target's listener went with the adapter. Closing one that is alive can draw a lockdep report
# from nvmet itself, so nvme-nfs.sh does that, on the stock kernel.
returns() { "$1" && is_active && nothing_is_left && nvme_close_port && nvme_open_port; }

# survives NAME LEAVE [RETURN]. The next start of the loads shows that the adapter works again.
survives() {
	check "$1: the loads run" start_loads || exit
	check "$1: the adapter leaves" "$2" || exit
	check "$1: NVMe is let go" nvme_is_let_go
	[[ -z $3 ]] || check "$1: the adapter returns with no object left" returns "$3" || exit
	check "$1: user space is let go" users_are_let_go
}

unbind() { echo "$ADAPTER" >"$DRIVER/unbind" && [[ ! -e $SYSFS ]]; }
rebind() { echo "$ADAPTER" >"$DRIVER/bind"; }
remove() { echo 1 >"$DRIVER/$ADAPTER/remove" && [[ ! -e $SYSFS ]]; }
rescan() { echo 1 >/sys/bus/pci/rescan; }
fatal() { rnic-ctl fatal; }
reset_function() { echo flr >"$DRIVER/$ADAPTER/reset_method" && echo 1 >"$DRIVER/$ADAPTER/reset"; }
vanish() { rnic-ctl vanish && is_unregistered; }
reappear() { rnic-ctl return; }
kill_model() { rnic-ctl kill && is_unregistered; }

# The example leaves its target behind. On RoCE, traffic within the guest needs no link.
if is_roce; then
	check 'a target starts' nvme_export "$RNIC_ADDR" || exit
else
	check_output 'the link flap example' 'Successfully reconnected.*err= 0' \
		/opt/rnic/src/tools/examples/nvme-link-flap.sh || exit
fi
head -c 1M /dev/urandom | tee "$SCRATCH/sentinel" | dd of=/dev/ram0 bs=1M seek=2 conv=fsync status=none

survives 'unbind' unbind rebind
survives 'PCI remove' remove rescan
# The driver restarts the adapter by itself.
survives 'fatal error' fatal true
survives 'function-level reset' reset_function true
survives 'vanished adapter' vanish reappear
survives 'killed model' kill_model ''
check 'the driver unloads without its adapter' rmmod rnic
