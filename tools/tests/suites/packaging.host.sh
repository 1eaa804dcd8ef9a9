#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# `make install`, `make deb` and `cargo install`.
# tier: all
# seconds: 260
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

# two_guests WHENCE [BIN]
two_guests() {
	local plain=("$LAB" exec --share "$SCRATCH/debs" -- bash /opt/rnic/src/tools/tests/programs/plain-qemu.sh)
	check_output "$1: iWARP guests on two hosts" 'rdma-ping-2' "${plain[@]}" hosts "${@:2}"
	check_output "$1: RoCE guests on a cable, as an ordinary user" 'rdma-ping-2.*plain TCP from 192.0.2.2' \
		"${plain[@]}" cable "${@:2}"
}

# From a repository of its own, which has the files as they are now.
install_from_git() {
	local git=(git --git-dir="$SCRATCH/git" --work-tree="$(dirname "$LAB")/.."
		-c user.name=test -c user.email=test)
	git init --quiet --bare "$SCRATCH/git" && "${git[@]}" add :/ && "${git[@]}" commit --quiet --message=test &&
		cargo install --quiet --locked --git "file://$SCRATCH/git" --root "$SCRATCH/debs/git" rnic-model
}

two_guests packages
check 'cargo install --git' install_from_git && two_guests 'a git URL' git/bin
