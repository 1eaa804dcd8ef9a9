#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The make targets and the lab's flags of release 0.1.0. These literals are a promise, so add to
# them and change none.
# tier: check
# seconds: 5
source "$(dirname "$0")/../lib.sh"

# target NAME PATTERN [VARIABLE=VALUE...]: what make would run. MAKE stands in for the kernel's.
target() {
	check_output "make${1:+ $1}${3:+ ${*:3}}" "$2" env --unset=MAKEFLAGS \
		make --dry-run --no-print-directory --directory="$(dirname "$LAB")/.." MAKE=: ${1:+"$1"} "${@:3}"
}

target '' ': -C "/k" .* MO="/m" .* modules' KDIR=/k MO=/m
target modules ': -C "/k" .* modules' KDIR=/k
target check-kernel '/k/.config' KDIR=/k
target rustdoc 'rnic-doc=y' KDIR=/k
target rust-analyzer ' rust-analyzer.*rust-project.json' KDIR=/k
target htmldocs 'sphinx-build'
target demo 'rnic-lab run .*demo'
target test 'tools/tests/run'
target lint 'tools/tests/run lint'
target fuzz 'tools/tests/fuzz wire' FUZZ=wire
target soak 'tools/tests/soak 5 1' SOAK='5 1'
target bench 'rnic-bench -- --quick' BENCH=--quick
target install 'install model'
target install-provider 'install provider'
target install-driver 'install driver'
target deb 'packaging/deb .*DEBS'
target clean 'rm .*tools/target'
target help 'make demo'

# takes ACTION WORD...: the lab reads its command line up to --help, and starts nothing.
takes() { "$LAB" "$@" --help; }

check_fails 'an unknown flag is refused ahead of --help' "'--nodez'" takes run --nodez rnic
check_fails 'and so is a wrong value' "'xen'" takes run --accel xen

place=(--share "$SCRATCH" --package strace --package gdb)
for action in run shell; do
	check_output "rnic-lab $action" "Usage: rnic-lab $action" takes $action "${place[@]}" \
		--nodes rnic,siw,rxe,rnic,rnic,rnic,rnic,rnic,rnic --kernel=stock --build make \
		--control "$SCRATCH" --no-driver --pcap "$SCRATCH/pcap" --timeout 1 --cpus 64 --memory 256 \
		--nice 19 --model-arg --crc --model-arg=--crc --qemu-arg -s --qemu-arg=-S --accel kvm --verbose
	check_output "rnic-lab $action, other values" "Usage: rnic-lab $action" takes $action \
		--kernel debug --accel tcg -v --cpus 2 --cpus 1
done
check_output 'rnic-lab run, with RoCE' 'Usage: rnic-lab run' takes run --nodes rnic-roce,rxe --ssh
check_output 'rnic-lab exec' 'Usage: rnic-lab exec' takes exec "${place[@]}" --kernel stock
check_output 'rnic-lab cache' 'Usage: rnic-lab cache' takes cache --clear
check_output 'rnic-lab --version' '^rnic-lab [0-9]' "$LAB" --version
