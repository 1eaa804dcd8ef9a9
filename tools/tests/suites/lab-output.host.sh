#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 25
#
# The lab with readers that leave, stall or lag.
# shellcheck disable=SC2016 # The guests expand the quoted commands.
# shellcheck source=tools/lab/tests/lib.sh
source "$(dirname "$0")/../../lab/tests/lib.sh"
cd "$SCRATCH" || exit

# Opens a new pipe as PIPE, whose reader is this shell.
open_pipe() { rm -f pipe && mkfifo pipe && exec {PIPE}<>pipe; }

# The KiB that the started lab holds: its own, and the output that waits in the guest's folder.
held() {
	local own blocks
	own=$(awk '$1 == "VmRSS:" { print $2 }' "/proc/$(id_of rnic-lab)/status") &&
		blocks=$(stat -c %b "/proc/$(id_of qemu-system-x86)/root/run/lab/node0/stdout") &&
		echo $((own + blocks / 2))
} 2>/dev/null

# unread ARGUMENT...: a lab whose output nobody reads must time out, and stay under 64 MiB.
unread() {
	local most=0 now deadline=$((SECONDS + 300))
	open_pipe && start_lab --nodes siw "$@" >&"$PIPE" || return
	until has_ended "$STARTED" || ((most > 64 << 10 || SECONDS > deadline)); do
		now=$(held) && ((now > most)) && most=$now
		pause 0.2
	done
	echo "it held $most KiB"
	ends_with 124 await_lab 0 && ((most > 0 && most <= 64 << 10))
}

reader_leaves() {
	lab --nodes siw --pcap left.pcap -- sh -c 'ping -c 1 -W 1 198.18.200.1 >/dev/null; yes x' |
		grep -m 1 x
	return "${PIPESTATUS[0]}"
}

# The reader starts only once the guests have been made to wait.
reader_lags() {
	local folder reader
	open_pipe && start_lab --nodes siw,siw --timeout 300 -- \
		sh -c 'seq -f "$RNIC_NODE %01000g" 40000; printf end >&2' >&"$PIPE" || return
	folder=/proc/$(id_of qemu-system-x86)/root/run/lab
	retry 300 test -e "$folder/node0/stdout.pause" -a -e "$folder/node1/stdout.pause" || echo 'no pause'
	cat <pipe >all {PIPE}>&- &
	reader=$!
	ends_with 0 await_lab 300 || return
	timeout 60 bash -c 'until (($(wc -l <all) >= 80000)); do sleep 0.1; done'
	kill "$reader"
	cmp <(sort --stable --key=1,1 all) <(seq -f '0 %01000g' 40000 && seq -f '1 %01000g' 40000)
}

check_output 'a flood that nobody reads times out' 'cat /dev/zero.*timed out' \
	unread --timeout 5 -- cat /dev/zero
check_output 'a reader that leaves ends the lab quietly' $'booting siw with [a-z]+\nx\nstatus 141$' \
	ends_with 141 reader_leaves
check_output 'and the capture is whole' 'Who has 198.18.200.1' \
	"$LAB" exec --share . -- tshark -r left.pcap -Y arp
in_tier all || exit 0

check_output 'output that is never read is no success' 'was not read within' \
	unread --timeout 20 -- head -c 1M /dev/zero
both_unread() { open_pipe && start_lab "$@" >&"$PIPE" 2>&1 && ends_with 124 await_lab 300; }
check 'nor do unread messages keep the lab' \
	both_unread --nodes siw --verbose --timeout 5 -- sh -c 'cat /dev/zero >&2'
check_output 'a reader that lags loses nothing' $'with [a-z]+\nendendstatus 0$' reader_lags
