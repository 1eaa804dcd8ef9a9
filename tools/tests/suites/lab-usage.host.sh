#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 8
#
# What the lab refuses, and how it ends before a guest has booted.
# shellcheck disable=SC2016 # Other shells expand the quoted commands.
# shellcheck source=tools/lab/tests/lib.sh
source "$(dirname "$0")/../../lab/tests/lib.sh"
program=$(dirname "$LAB")/target/debug/rnic-lab
cd "$SCRATCH" || exit

# refused NAME PATTERN COMMAND...
refused() { check_output "$1" "$2" ends_with 2 "${@:3}"; }

echo 'an old capture' >old.pcap
refused 'a shell without a terminal' 'needs a terminal' "$LAB" shell </dev/null
refused 'an unknown option' "'--nodez'" "$LAB" run --nodez rnic -- true
refused 'an unknown kind of node' "'mlx5' is none of" lab --nodes rnic,mlx5 -- true
refused 'a near miss' "'RoCE' is none of rnic, rnic-roce," lab --nodes RoCE -- true
refused 'ssh without guests' "'--ssh'" "$LAB" exec --ssh -- true
refused 'a missing folder' 'nowhere is no folder' lab --share nowhere -- true
refused 'a missing folder for exec' 'nowhere is no folder' "$LAB" exec --share nowhere -- true
refused 'a file for --control' 'old.pcap is no folder' lab --control old.pcap -- true
refused 'a folder for --pcap' '--pcap: \.: .*(folder|directory)' lab --pcap . -- true
refused 'a capture in a missing folder' 'nowhere/a.pcap: No such' lab --pcap nowhere/a.pcap -- true
refused 'an option for a package' 'not the name of a' lab --package=-oa=b -- true
refused 'a guest without a kernel' 'needs a kernel' lab --kernel none -- true
refused 'too many adapters' '5 is not in 1..=4' lab --adapters 5 -- true
refused 'adapters for siw' 'need a node of the kind rnic' lab --nodes siw --adapters 2 -- true
refused 'an open quote for the kernel' 'quote is not closed' lab --append 'a="b' -- true
refused 'too much for the kernel' 'room for 1700 bytes' lab --append "$(printf %02000d 1)" -- true
refused 'a missing cache to import' 'nowhere: No such' "$LAB" cache --import nowhere
refused 'a folder to export to' '\. is no file' "$LAB" cache --export .

mkdir bin
ln -s "$(command -v dirname)" "$(command -v readlink)" bin
check_fails 'no cargo' 'needs the program cargo' env PATH="$SCRATCH/bin" "$LAB" run -- true
check_fails 'no unshare' 'unshare, from the package util-linux' \
	env PATH="$SCRATCH/bin" "$program" run -- true
check_output 'no /dev/net/tun' 'needs /dev/net/tun' ends_with 125 unshare --map-root-user --mount \
	sh -c 'mount -t tmpfs none /dev/net && exec "$0" run -- true' "$program"
check_output 'a container without NET_ADMIN' 'CAP_NET_ADMIN.*docker run --privileged' ends_with 125 \
	unshare --map-root-user setpriv --bounding-set -net_admin "$program" run -- true
check_output 'a container without SYS_ADMIN' 'not permitted.*docker run --privileged' ends_with 125 \
	unshare --map-root-user setpriv --bounding-set -sys_admin "$program" run -- true
check_output 'a small disk' 'needs 8 GB.*has 1.1; RNIC_LAB_CACHE' ends_with 125 unshare --map-root-user --mount \
	sh -c 'mount -t tmpfs -o size=1G none bin && RNIC_LAB_CACHE=bin exec "$0" run -- true' "$program"

# on_made_up_host UNSHARE-SAYS [SETTING VALUE]: runs the lab as a user whose `unshare` fails.
on_made_up_host() {
	rm -rf host && mkdir -p host/{bin,sys/kernel,etc} && touch host/bin/newuidmap || return
	printf '#!/bin/sh\necho "%s" >&2\nexit 1\n' "$1" >host/bin/unshare && chmod +x host/bin/unshare
	echo 54321:100000:65536 | tee host/etc/subuid >host/etc/subgid
	(($# == 1)) || echo "$3" >"host/sys/kernel/$2"
	ends_with 125 unshare --map-root-user --mount sh -c '
		mount --bind host/etc /etc && mount -t tmpfs none /proc/sys/kernel && cp -r host/sys/kernel /proc/sys &&
			exec unshare --map-user=54321 env PATH="$PWD/host/bin" "$0" run -- true' "$program"
}
check_output "Ubuntu 24.04's AppArmor" 'sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0' \
	on_made_up_host 'unshare: Operation not permitted' apparmor_restrict_unprivileged_userns 1
check_output "Ubuntu 22.04's util-linux" 'run the lab as root' on_made_up_host "unrecognized option '--map-auto'"

printf '#!/bin/sh\necho cargo 1.75.0\n[ "$1" = --version ]\n' >bin/cargo && chmod +x bin/cargo
check_fails 'an old cargo' 'Rust 1.85 or later; try .sudo apt install rustup' env PATH="$SCRATCH/bin" "$LAB" run -- true
touch bin/{unshare,newuidmap}
check_fails 'no subuid range' '/etc/subuid has no range for 54321' unshare --map-user=54321 \
	env PATH="$SCRATCH/bin" "$program" run -- true

failing_build=(--nodes siw --share . --build 'echo why; false')
check_output 'a failing build' 'why.*running --build failed' \
	ends_with 125 lab "${failing_build[@]}" --pcap old.pcap -- true
check_output 'leaves an old capture alone' '^an old capture$' cat old.pcap
check_output 'and makes no new one' 'running --build failed' \
	eval 'ends_with 125 lab "${failing_build[@]}" --pcap new.pcap -- true && [[ ! -e new.pcap ]]'
echo 'an old capture' >old.pcap
check_output 'an unknown option of the model' "'--nonsense'.*the model ended" \
	ends_with 125 lab --model-arg=--nonsense --pcap old.pcap -- true
check_output 'leaves it alone too' '^an old capture$' cat old.pcap
check_output "an option of the other personality" '--crc.*the model ended' \
	ends_with 125 lab --nodes rnic-roce --model-arg=--crc -- true

# The lab keeps only the end of a build's output, even if that is one line.
endless_line() {
	ends_with 125 lab --nodes siw --share . --build 'head -c 8M /dev/zero; false' -- true 2>shown &&
		grep -a 'running --build failed' shown && (($(wc -c <shown) < 2 << 20))
}
check "a build's endless line is cut" endless_line

exec {closed}> >(:)
wait $!
# into STDOUT STDERR COMMAND...: the first two are descriptors.
into() { { "${@:3}" 2>&"$2"; } 1>&"$1"; }
check_output 'a closed pipe ends a run' '^status 141$' \
	ends_with 141 into "$closed" "$closed" lab --nodes siw -- true
check_output 'and ends a listing quietly' '^status 141$' \
	ends_with 141 into "$closed" 2 env RNIC_LAB_CACHE=empty "$LAB" cache
check 'but does not hide a wrong command line' \
	ends_with 2 into "$closed" "$closed" lab --share nowhere -- true
exec {full}>/dev/full
check_output 'a full disk is named' 'writing the output: No space' \
	ends_with 125 into "$full" 2 env RNIC_LAB_CACHE=empty "$LAB" cache
