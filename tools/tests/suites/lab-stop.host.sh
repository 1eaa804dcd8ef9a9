#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 30
#
# The model is stopped and continued, as by a debugger. Arguments, or else the tier, choose the
# rounds: PROCESS:SECONDS:idle or PROCESS:SECONDS:busy. All of them share one boot.

# The guest's side. For each round it writes ROUND.ready, awaits ROUND.continued, and
# writes ROUND.result.
if [[ -v RNIC_NODE ]]; then
	source /opt/rnic/src/tools/tests/driver.sh
	sent() { cat "$SYSFS/ports/1/hw_counters/tx_bytes"; }
	has_sent() { (($(sent) > $1)); }
	# The traffic goes on, a new connection works, and the driver has not reset the adapter.
	has_survived() {
		local messages
		if [[ $1 == *:busy ]]; then
			retry 60 has_sent $(($(sent) + (64 << 20))) && kill -0 "${LOAD[0]}" && kill -0 "${LOAD[1]}" || return
			stop_load
		fi
		works && messages=$(dmesg) || return
		[[ $messages != *'halting the adapter'* ]] || ! grep 'rnic ' <<<"$messages"
	}
	for round; do
		[[ $round == *:idle ]] || start_load || exit
		echo >"$round.ready"
		until [[ -e $round.continued ]]; do pause 0.1; done
		# A real stall report is a matter of chance, so one is made up.
		echo '<3>watchdog: BUG: soft lockup - made up' >/dev/kmsg
		if has_survived "$round" >"$round.log" 2>&1; then result=works; else result=broken; fi
		echo $result >"$round.result"
	done
	exit 0
fi

# shellcheck source=tools/lab/tests/lib.sh
source "$(dirname "$0")/../../lab/tests/lib.sh"
cd "$SCRATCH" || exit
if (($# == 0)); then
	set -- model:8:{idle,busy}
	! in_tier all || set -- "$@" model:60:{idle,busy} QEMU:30:busy
fi

# await_file FILE: fails if the lab ends without making it.
await_file() { retry 300 _has_file_or_ended "$1" && [[ -s $1 ]]; }
_has_file_or_ended() { [[ -s $1 ]] || has_ended "$STARTED"; }

said_since() { tail -n +$(($1 + 1)) messages; }
_has_said_since() { [[ $(said_since "$1") == *"$2"* ]]; }

# Prints what the lab has said during the round, and the guest's verdict.
run_round() {
	local round=$1 process=qemu-system-x86 said id
	[[ $2 == QEMU ]] || process=rnic-model
	await_file "$round.ready" && id=$(id_of $process) || return
	said=$(wc -l <messages)
	kill -STOP "$id" && pause "$3" && kill -CONT "$id" || return
	retry 10 _has_said_since "$said" 'went on'
	: >"$round.continued"
	await_file "$round.result"
	said_since "$said"
	cat "$round".{log,result}
}

start_lab --cpus 2 --timeout 600 --share . -- \
	bash /opt/rnic/src/tools/tests/suites/lab-stop.host.sh "$@" >messages 2>&1
for round; do
	IFS=: read -r process seconds load <<<"$round"
	# The lab polls, and a busy host delays it.
	about=$(seq -s '|' $((seconds - 2)) $((seconds + 4)))
	check_output "$process stopped for $seconds s, $load: the lab says so, and the adapter works" \
		"$process is stopped.*$process went on after ($about) s.*ignoring the stall.*works\$" \
		run_round "$round" "$process" "$seconds" || break
done
check 'and the run succeeds' eval 'await_lab 60 || ! cat messages'
