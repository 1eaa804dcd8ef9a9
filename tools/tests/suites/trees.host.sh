#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# What a kernel developer does: building in a tree, the documentation, and booting a tree.
# tier: all
# seconds: 200
# shellcheck disable=SC2016 # make expands the quoted variables.
source "$(dirname "$0")/../lib.sh"

# Follows the manual in a copy of the stock source that lasts for this command.
in_tree() {
	local kernel=/opt/rnic/kernel recipe
	mkdir /tmp/{upper,work} && mount -t overlay overlay $kernel \
		-o lowerdir=$kernel,upperdir=/tmp/upper,workdir=/tmp/work || return
	recipe=$(sed -n '/^  git clone/,/^$/ { /git clone/!p }' Documentation/driver.rst)
	mkdir $kernel/source/drivers/infiniband/hw/rnic
	tar -c --exclude={.git,tools} . | tar -xC $kernel/source/drivers/infiniband/hw/rnic
	(cd $kernel/source && sh -ec "$recipe") || return
	local make=(make -C "$KDIR" -j"$(nproc)" KERNELRELEASE="$(<$kernel/release)") option
	echo CONFIG_INFINIBAND_RNIC=m >>"$KDIR/.config"
	for option in RUST INFINIBAND_USER_ACCESS; do
		grep -v "^CONFIG_$option=" "$KDIR/.config" >/tmp/config
		echo "# CONFIG_$option is not set" >>/tmp/config
		"${make[@]}" KCONFIG_CONFIG=/tmp/config olddefconfig && lacks RNIC=m cat /tmp/config || return
	done
	"${make[@]}" olddefconfig && "${make[@]}" drivers/infiniband/hw/rnic/rnic.o
}

# A stand-in for a tree that was built on this host, whose `make` hands out the debug kernel's files.
make_tree() {
	mkdir -p include/config arch/x86/boot
	cp "$KDIR/.config" . && cp "$KDIR/include/config/kernel.release" include/config &&
		cp "$KDIR/vmlinux" arch/x86/boot/bzImage && cp -r /opt/rnic/kernel/usr/lib . || return
	make -C /opt/rnic/src KDIR="$KDIR" MO=/opt/rnic/out/trees/rnic &&
		make -C "$KDIR" M=/opt/rnic/src/tools/ktest MO=/opt/rnic/out/trees/ktest &&
		cp /opt/rnic/out/trees/{rnic,ktest}/*.ko . || return
	printf '%s\n\t%s\n' modules: 'test -e $(M)/Kbuild && mkdir -p $(MO) && cp *.ko $(MO)' \
		modules_install: 'mkdir $(INSTALL_MOD_PATH) && cp -r lib $(INSTALL_MOD_PATH)' >Makefile
}

# The kernel's script writes to the source's folder, which is read-only here.
analyzer() {
	mkdir /tmp/rnic && tar -c --exclude={.git,target} . | tar -xC /tmp/rnic || return
	make -C /tmp/rnic MO=/opt/rnic/out/trees/analyzer rust-analyzer &&
		grep -E 'rnic_main|RNIC_BINDINGS' /tmp/rnic/rust-project.json &&
		test -s "$(sed -n 's/.*"RNIC_BINDINGS": "\([^"]*\)".*/\1/p' /tmp/rnic/rust-project.json | head -n 1)"
}

if (($#)); then
	"$1"
	exit
fi
self=(bash /opt/rnic/src/tools/tests/suites/trees.host.sh)
tree="$SCRATCH/a tree, built"
boot() { "$LAB" run --kernel "$tree" --cpus 1 --timeout 120 -- "$@"; }

check_output 'it builds in the tree, and only with what it needs' 'RUSTC.*hw/rnic/rnic_main.o' \
	"$LAB" exec -- "${self[@]}" in_tree
check_output 'make rust-analyzer' 'rnic_main.rs' "$LAB" exec -- "${self[@]}" analyzer

mkdir "$tree"
check_fails 'a folder without a kernel' 'nor a folder in which a kernel' boot true
check 'a tree is made' "$LAB" exec --kernel debug --share "$tree" -- "${self[@]}" make_tree || exit
check_output 'the lab boots it' 'PORT_ACTIVE' boot sh -c 'test -e /proc/lockdep_stats && ibv_devinfo'
sed -i '/CONFIG_EROFS_FS=/d' "$tree/.config"
check_fails 'a missing option is named' 'it lacks CONFIG_EROFS_FS;' boot true
make_for_tree() { make -C "$(dirname "$LAB")/.." KDIR="$tree" check-kernel; }
echo 7.30.1 >"$tree/include/config/kernel.release"
check_output 'make warns of a newer series' 'Linux 7.30.1, and rnic is made for 7.3.*all the same' make_for_tree
echo 7.2.9 >"$tree/include/config/kernel.release"
check_fails 'the lab refuses an older one' 'Linux 7.2.9, and rnic is made for 7.3' boot true
check_fails 'and so does make' 'Linux 7.2.9, and rnic is made for 7.3' make_for_tree
