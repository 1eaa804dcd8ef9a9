#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guest's half of the packaging suite: drops all that the lab brought, installs the packages in
# the working folder, and uses them.

# shellcheck source=tools/tests/programs/pair.sh
source /opt/rnic/src/tools/tests/programs/pair.sh

modules=/usr/lib/modules/$(uname -r)
devices=(/sys/bus/pci/drivers/rnic/0000:*)
modalias=$(<"${devices[0]}/modalias")

forget_the_checkout() {
	rmmod rnic
	rm /etc/libibverbs.d/rnic.driver /usr/lib/x86_64-linux-gnu/libibverbs/librnic-*
	mount -t tmpfs empty /opt/rnic
	# The lab's modules are read-only, and too many for an emulated depmod.
	local copy=$SCRATCH/modules/${modules##*/}
	mkdir -p "$copy/kernel"
	cp -r "$modules/kernel/drivers/infiniband/core" "$copy/kernel"
	cp "$modules"/modules.{order,builtin,builtin.modinfo} "$copy"
	mount --bind "$SCRATCH/modules" /usr/lib/modules
}

load_by_id() { modprobe --verbose "$modalias" && is_active; }
remove() { rmmod rnic && dpkg --purge "${packages[@]}" && ! modprobe rnic; }

set -e
forget_the_checkout
set +e
packages=(rnic-model rnic-provider "rnic-modules-$(uname -r)")
# The lab's kernel is not installed as a package.
check_output 'the packages install' 'Setting up rnic-modules' \
	dpkg --ignore-depends="linux-modules-$(uname -r)" --install ./*.deb
check_output 'the module loads by PCI id' "insmod [^ ]*/updates/rnic.ko" load_by_id
pair 'rping runs on the packages' cm 'rdma-ping-2' 'rdma-ping-2' \
	rping -s -a "$RNIC_ADDR" -p "$PORT" -C 3 -V -v -- rping -c -a "$RNIC_ADDR" -p "$PORT" -C 3 -V -v
check_output 'the packaged model runs' '^rnic-model [0-9]' /usr/bin/rnic-model --version
check_output 'the packages go without a trace' 'not found' remove
