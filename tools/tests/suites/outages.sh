#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# What programs see when the adapter fails, and when the guest is suspended.
# seconds: 35
# lab: --nodes rnic
# tier: all
# seconds: 50
# lab: --nodes rnic-roce

# shellcheck source=tools/tests/driver.sh
source /opt/rnic/src/tools/tests/driver.sh

requests=$SYSFS/ports/1/hw_counters/work_requests
has_worked() { (($(<"$requests") > $1)); }

# pingpong_ends [OPTION]: both sides must give up by themselves. `timeout` would give status 124.
pingpong_ends() {
	local command=(timeout 40 ibv_rc_pingpong -d "$RNIC_DEV" -g 0 -p $((PORT += 1)) -n 1000000000 "$@")
	local before server client
	is_active && before=$(<"$requests") && forget_messages || return
	"${command[@]}" &
	server=$!
	retry 30 listens_tcp || return
	"${command[@]}" "$RNIC_ADDR" &
	client=$!
	retry 30 has_worked $((before + 100)) && rnic-ctl fatal || return
	wait "$server"
	server=$?
	wait "$client"
	client=$?
	echo "statuses $server and $client"
	await_message 'has been restarted' && ((server == 1 && client == 1)) && works
}

# The kernel goes as far as freezing the tasks, waits, and resumes. The suite `suspend` goes further.
suspends() {
	is_active && forget_messages && echo 1 >/sys/module/suspend/parameters/pm_test_delay &&
		echo freezer >/sys/power/pm_test && echo freeze >/sys/power/state || return
	await_message 'has been restarted' && lacks 'halting|has been restarted.*suspend debug: Waiting' dmesg && works
}

suspends_under_load() { start_load && suspends && stop_load && nothing_is_left; }

check_output 'a program that polls hears of a fatal error' 'Failed status Work Request Flushed' pingpong_ends
! in_tier all || check 'so does one that sleeps' pingpong_ends -e
rnic-verbs-tests fatal::
status=$?
check 'a suspend is no failure, and the adapter works after it' suspends
! in_tier all || check 'nor is one under load' suspends_under_load
exit $status
