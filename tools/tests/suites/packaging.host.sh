#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# `make install` and `make deb`.
# tier: all
# seconds: 130
source "$(dirname "$0")/../lib.sh"
make=(make --no-print-directory --directory="$(dirname "$LAB")/..")

stage="$SCRATCH/a stage, 'quoted'"
check 'make install' "${make[@]}" install DESTDIR="$stage" PREFIX=/opt/x
list() { (cd "$stage" && find . -type f -printf '%m %p\n' | sort); }
check_output 'it installs below DESTDIR and PREFIX' \
	'^(644 ./opt/x/share/man/man1/rnic-[a-z]+.1.)+755 ./opt/x/bin/rnic-ctl.755 ./opt/x/bin/rnic-model$' list
check_output 'the installed model runs' '^rnic-model [0-9]' "$stage/opt/x/bin/rnic-model" --version

check_fails 'a relative PREFIX is refused' 'must be absolute' \
	"${make[@]}" install DESTDIR="$stage" PREFIX=usr
check_fails 'the provider needs the source of rdma-core' 'set RDMA_CORE_SRC' \
	"${make[@]}" install-provider DESTDIR="$stage" RDMA_CORE_SRC=
check_fails 'the driver needs a kernel with Rust' 'CONFIG_RUST=y' \
	"${make[@]}" install-driver DESTDIR="$stage" KDIR="$SCRATCH"

check 'make deb' "${make[@]}" deb DEBS="$SCRATCH/debs" || exit
"$LAB" run --timeout 300 --share "$SCRATCH/debs" -- bash /opt/rnic/src/tools/tests/programs/packages.sh
check 'the guest with the packages ends well' test $? = 0
check_output "the manual's QEMU command line" 'rdma-ping-2' \
	"$LAB" exec --share "$SCRATCH/debs" -- bash /opt/rnic/src/tools/tests/programs/plain-qemu.sh
check_output "the manual's two RoCE guests on a cable, as an ordinary user" 'rdma-ping-2.*plain TCP from 10.0.2.2' \
	"$LAB" exec --share "$SCRATCH/debs" -- bash /opt/rnic/src/tools/tests/programs/plain-qemu.sh cable
