#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# A suspend that reaches the devices. The guest's 9p mounts do not survive one, and with them go its
# output and its status. So it reports on the kernel's console, and the lab is ended from here.
# tier: all
# seconds: 30
source "$(dirname "$0")/../lib.sh"

# The pause between suspending and resuming is longer than the driver's heartbeat.
in_guest() {
	cp /opt/rnic/bin/rnic-completions /tmp && cd / || exit
	PATH=/usr/sbin:/usr/bin
	exec &>/tmp/output
	dmesg --clear
	echo 3 >/sys/module/suspend/parameters/pm_test_delay
	echo devices >/sys/power/pm_test
	echo freeze >/sys/power/state
	local line verdict=fails deadline=$((SECONDS + 60))
	while [[ $verdict == fails ]] && ((SECONDS < deadline)); do
		/tmp/rnic-completions && verdict=works
	done
	dmesg | grep -E 'rnic|suspend' >/tmp/log
	echo on >/proc/sys/kernel/printk_devkmsg
	while read -r line; do echo "<3>logged: $line" >/dev/kmsg; done </tmp/log
	echo "<3>verdict: the adapter $verdict" >/dev/kmsg
}

"$LAB" exec -- true || exit
"$LAB" run --verbose --timeout 200 -- bash -c "$(declare -f in_guest); in_guest" &>"$SCRATCH/log" &
lab=$!
has_ended() { grep -sqa 'verdict: ' "$SCRATCH/log" || [[ ! -e /proc/$lab ]]; }
retry 900 has_ended
kill "$lab"
wait "$lab"

logged() { grep -a 'logged: ' "$SCRATCH/log"; }
check_output 'the adapter works after a suspend' 'verdict: the adapter works' cat "$SCRATCH/log"
check_output 'it is restarted after the resume' 'suspend debug: Waiting.*has been restarted' logged
check 'and not before, nor taken for failed' lacks 'halting|has been restarted.*suspend debug: Waiting' logged
exit 0
