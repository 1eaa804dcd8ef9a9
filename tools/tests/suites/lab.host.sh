#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The lab from outside: what it passes on, what it refuses, and how it ends.
# shellcheck disable=SC2016 # Other shells expand the quoted commands.
source "$(dirname "$0")/../lib.sh"
program=$(dirname "$LAB")/target/debug/rnic-lab

lab() { "$LAB" run --cpus 1 --timeout 120 "$@"; }

# ends_with STATUS COMMAND...
ends_with() {
	"${@:2}"
	local status=$?
	echo "status $status"
	((status == $1))
}

# The processes below process $1, as lines of an id and a name.
descendants() {
	local child children
	read -ra children < <(cat /proc/"$1"/task/*/children 2>/dev/null)
	for child in "${children[@]}"; do
		echo "$child $(cat "/proc/$child/comm" 2>/dev/null)"
		descendants "$child"
	done
}

# Starts a lab that would run for long, and lists its processes once QEMU is among them.
start_lab() {
	env --default-signal=INT "$LAB" run --cpus 1 --timeout 120 "$@" -- sleep 120 &
	started=$!
	has_qemu() { processes=$(descendants "$started") && [[ $processes == *qemu-system* ]]; }
	settled() { has_qemu || [[ ! -e /proc/$started ]]; }
	retry 600 settled && has_qemu
}

id_of() { awk -v name="$1" '$2 == name { print $1 }' <<<"$processes"; }

all_gone() {
	local id
	while read -r id _; do
		! grep -qs '^State:.[^Z]' "/proc/$id/status" || return
	done <<<"$processes"
}

interrupt() {
	mkdir "$SCRATCH/a, b"
	start_lab --control "$SCRATCH/a, b" --nice 1 || return
	niceness() { cut -d ' ' -f 19 "/proc/$(id_of "$1")/stat"; }
	(($(niceness qemu-system-x86) == $(niceness rnic-model) + 1)) || return
	"${program%/debug/*}/release/rnic-ctl" --socket "$SCRATCH/a, b/node0" counters || return
	kill -INT "$started"
	ends_with 130 wait "$started" && retry 20 all_gone && ! grep rnic-lab/mnt /proc/self/mounts
}

kill_model() {
	start_lab || return
	kill -KILL "$(id_of rnic-model)"
	ends_with 125 wait "$started"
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

refusals() {
	check_fails 'a shell without a terminal' 'needs a terminal' "$LAB" shell </dev/null
	check_fails 'an unknown option' "'--nodez'" "$LAB" run --nodez rnic -- true
	check_fails 'an unknown kind of node' "'mlx5' is none of" lab --nodes rnic,mlx5 -- true
	check_fails 'a missing folder' 'nowhere is no folder' lab --share "$SCRATCH/nowhere" -- true
	check_fails 'an option for a package' 'not the name of a' lab --package=-oa=b -- true
	mkdir "$SCRATCH/bin"
	ln -s "$(command -v dirname)" "$(command -v readlink)" "$SCRATCH/bin"
	check_fails 'no cargo' 'needs the program cargo' env PATH="$SCRATCH/bin" "$LAB" run -- true
	check_fails 'no unshare' 'unshare, from the package util-linux' \
		env PATH="$SCRATCH/bin" "$program" run -- true
	check_fails 'no /dev/net/tun' 'needs /dev/net/tun' unshare --map-root-user --mount \
		sh -c 'mount -t tmpfs none /dev/net && exec "$0" run -- true' "$program"
	touch "$SCRATCH/bin/"{unshare,newuidmap}
	check_fails 'no subuid range' '/etc/subuid has no range for 54321' unshare --map-user=54321 \
		env PATH="$SCRATCH/bin" "$program" run -- true
	check_output 'an unknown option of the model' "'--nonsense'.*the model ended" \
		ends_with 125 lab --model-arg=--nonsense -- true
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

# The runner, on suites that are made to fail.
counting() {
	mkdir -p "$SCRATCH/tests/suites"
	cp "$(dirname "$0")/../run" "$SCRATCH/tests"
	ln -s /bin/true "$SCRATCH/rnic-lab" # These suites need no lab.
	echo 'echo ok a; echo ok b' >"$SCRATCH/tests/suites/good.host.sh"
	echo 'echo ok c; echo not ok d' >"$SCRATCH/tests/suites/bad.host.sh"
	echo 'echo ok e; exit 3' >"$SCRATCH/tests/suites/dying.host.sh"
	echo 'echo hello' >"$SCRATCH/tests/suites/silent.host.sh"
	check_output 'the runner counts passes' $'\n2 passed, 0 failed$' "$SCRATCH/tests/run" good
	check_fails 'and each kind of failure' $'\n4 passed, 3 failed$' "$SCRATCH/tests/run"
}

bad_machines() {
	check_output 'a wrong interface version' 'interface version.*did not take the adapter' \
		ends_with 125 lab --model-arg=--interface-version=99 -- true
	check_output 'a guest without shared memory' 'share=on' ends_with 125 lab \
		--qemu-arg={-object,'memory-backend-ram,id=private,size=1G',-machine,memory-backend=private} \
		-- true
	check_output "a model's death" 'the model ended \(signal: 9' kill_model
	check '--control and --nice take effect, and nothing is left after Ctrl-C' interrupt
}

bad_commands() {
	check_output 'a timeout' 'begun.*sleep 999.*timed out' \
		ends_with 124 lab --nodes siw --timeout 3 -- sh -c 'echo begun; sleep 999'
	check_output 'a kernel warning' 'the rest of it.*reported a fault.*WARNING: made up' \
		ends_with 125 lab --nodes siw -- \
		sh -c 'echo "<4>WARNING: made up" >/dev/kmsg; echo "<4>the rest of it" >/dev/kmsg'
}

refusals
counting
# Labs that run at the same time must not collide.
bad_machines >"$SCRATCH/beside" &
beside=$!
passing_on
bad_commands
check_output 'the shell' '/dev/hvc0.*on rxe0' ends_with 5 use_shell tty 'echo on $RNIC_DEV' 'exit 5'
wait "$beside"
cat "$SCRATCH/beside"
