#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 30
#
# The lab from outside: what it passes on, and how it ends.
# shellcheck disable=SC2016 # Other shells expand the quoted commands.
# shellcheck source=tools/lab/tests/lib.sh
source "$(dirname "$0")/../../lab/tests/lib.sh"

all_gone() {
	local id
	while read -r id _; do has_ended "$id" || return; done <<<"${PROCESSES:?}"
}

niceness() { cut -d ' ' -f 19 "/proc/$(id_of "$1")/stat" | grep .; }

interrupt() {
	local qemu model mounts
	mkdir "$SCRATCH/a, b"
	start_lab --control "$SCRATCH/a, b" --nice 1 -- sleep 120 || return
	qemu=$(niceness qemu-system-x86) && model=$(niceness rnic-model) && ((qemu == model + 1)) || return
	"$(dirname "$LAB")/target/release/rnic-ctl" --socket "$SCRATCH/a, b/node0" counters || return
	kill -INT "$STARTED"
	ends_with 130 wait "$STARTED" && retry 20 all_gone &&
		mounts=$(</proc/self/mounts) && [[ $mounts == *' /proc '* && $mounts != *rnic-lab/mnt* ]]
}

kill_model() {
	start_lab -- sleep 120 || return
	kill -KILL "$(id_of rnic-model)"
	ends_with 125 wait "$STARTED"
}

# QEMU waits ten minutes for a reply that does not come, which is longer than the lab's timeout.
kill_model_in_a_read() {
	lab --nodes rnic --cpus 2 -- bash -c '
		while cat "/sys/class/infiniband/$RNIC_DEV/device/config"; do :; done &>/dev/null &
		sleep 1 && rnic-ctl kill && sleep 1'
}

# Types each line at a terminal once the shell has asked for it.
use_shell() {
	local line screen=$SCRATCH/screen prompts=0
	prompted() { (($(grep -ac 'root@node' "$screen") > prompts)); }
	: >"$screen"
	for line; do
		retry 300 prompted && echo "$line"
		prompts=$((prompts + 1))
	done | LAB=$LAB script -qefc '"$LAB" shell --nodes rxe --cpus 1 --timeout 120' "$screen"
}

# One run with awkward words and paths, whose command fails.
passing_on() {
	local share="$SCRATCH/a b,c=\"d\" 'e' \$f"
	local words=('' 'a b' 'a,,b' "it's" '"q"' '$(id)' '*' $'two\nlines' $'\xff' --timeout -- "\\")
	mkdir "$share"
	echo 'from the host' >"$share/in"
	lab --nodes siw --share "$share" --pcap "$share/a, b.pcap" --build 'cp in built' -- bash -c \
		'printf "%s\0" "$@"; cp built out; ping -c 1 -W 1 198.18.200.1 >&2; echo why >/dev/stderr; exit 7' \
		- "${words[@]}" >"$SCRATCH/stdout" 2>"$SCRATCH/stderr"
	check "a failing command's status" test $? = 7
	check_output 'and its cause' 'why.*node 0 \(siw\): the command failed with status 7' \
		cat "$SCRATCH/stderr"
	check 'arguments arrive unchanged, and nothing else is output' \
		cmp "$SCRATCH/stdout" <(printf '%s\0' "${words[@]}")
	check 'the build and the guest work in the shared folder' cmp "$share/in" "$share/out"
	check_output 'the capture opens' 'Who has 198.18.200.1' \
		"$LAB" exec --share "$share" -- tshark -r 'a, b.pcap' -Y arp
}

bad_machines() {
	check_output 'a guest without shared memory' 'share=on' ends_with 125 lab \
		--qemu-arg={-object,'memory-backend-ram,id=private,size=1G',-machine,memory-backend=private} \
		-- true
	check_output "a model's death" 'the model ended \(signal: 9' kill_model
	check 'a guest goes on if its model is killed in the middle of a read' kill_model_in_a_read
	check '--control and --nice take effect, and nothing is left after Ctrl-C' interrupt
}

# kernel_says LINE: runs a lab whose kernel logs that.
kernel_says() {
	lab --nodes siw -- sh -c 'echo "<4>$0" >/dev/kmsg; echo "<4>the rest of it" >/dev/kmsg' "$1"
}

# Labs that run at the same time must not collide.
{ bad_machines || true; } >"$SCRATCH/beside" &
beside=$!
passing_on
check_output 'a kernel warning' 'the rest of it.*reported a fault.*WARNING: made up' \
	ends_with 125 kernel_says 'WARNING: made up'
check_output 'the shell' '/dev/hvc0.*on rxe0' ends_with 5 use_shell tty 'echo on $RNIC_DEV' 'exit 5'
check 'the labs beside these ran to their end' wait "$beside"
cat "$SCRATCH/beside"
in_tier all || exit 0

check_output 'a wrong interface version' 'interface version.*did not take the adapter' \
	ends_with 125 lab --model-arg=--interface-version=99 -- true
check_output 'a timeout' 'begun.*sleep 999.*timed out' \
	ends_with 124 lab --nodes siw --timeout 3 -- sh -c 'echo begun; sleep 999'
check_output 'a stall that no stop explains' 'reported a fault.*soft lockup' \
	ends_with 125 kernel_says 'watchdog: BUG: soft lockup - made up'
check 'a command that leaves a `kill 0` behind' lab --nodes siw -- \
	bash -c '(trap "trap - TERM; kill 0" TERM; sleep 99 & wait) & sleep 1'
