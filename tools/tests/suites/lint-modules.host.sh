#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# clippy and rustdoc on the modules, which need the kernel's crates.
# tier: check
# seconds: 60
[[ ${1-} == inside ]] ||
	exec "$(dirname "$0")/../../rnic-lab" exec -- bash tools/tests/suites/lint-modules.host.sh inside
source "$(dirname "$0")/../lib.sh"
out=/opt/rnic/out/lint
strict=(-j"$(nproc)" CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror)

# Kbuild would repeat this each time. Any change to the sources has made the object file anew.
document() {
	[[ -e $out/rnic/rnic_main.o && $out/documented -nt $out/rnic/rnic_main.o ]] && return
	make KDIR="$KDIR" MO=$out/rnic "${strict[@]}" rustdoc && touch $out/documented
}

check 'clippy: rnic.ko' make KDIR="$KDIR" MO=$out/rnic "${strict[@]}"
check rustdoc document
check 'clippy: rnic_ktest.ko' make -C "$KDIR" M="$PWD/tools/ktest" MO=$out/ktest "${strict[@]}"
