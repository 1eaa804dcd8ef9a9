#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Unpacks Debian's kernel and prepares its source for building Rust modules, which the headers
# package cannot do: it lacks the metadata of the kernel's crates.
# Runs after tested.sh, in the build root, in the new cache entry, and leaves there what every
# kernel's recipe leaves: release, vmlinux, build/ and usr/lib/modules/.
set -euo pipefail
series=$1

mkdir -p apt/lists/partial
cp /etc/apt/sources.list apt
# shellcheck disable=SC2034 # tested.sh uses it.
apt=(apt-get --quiet -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt"
	-o "Dir::Etc::SourceList=$PWD/apt/sources.list")
cd apt
release=
if ! from_tested sources.list fetch_kernel "$series"; then
	echo "neither trixie-backports nor its snapshot has a Linux $series for the lab's compiler;" \
		'build one, and give the lab --kernel DIR' >&2
	exit 1
fi
cd ..
echo "$release" >release

mkdir -p source build usr/lib
tar -C source --strip-components=1 --no-same-owner -xf "apt/files/usr/src/linux-source-$series.tar.xz"
cp "apt/files/usr/src/linux-headers-$release"/{.config,Module.symvers} build
make -C source O="$PWD/build" KERNELRELEASE="$release" olddefconfig
# Without a vmlinux, modules get no BTF, and so its tools are not needed.
make=(make -C build -j"$(nproc)" KERNELRELEASE="$release" CONFIG_DEBUG_INFO_BTF=)
"${make[@]}" CONFIG_RUST= modules_prepare

# An emulated guest is slow to decompress, so it gets the kernel and its modules unpacked.
make_modules() {
	local modules=usr/lib/modules/$release
	source/scripts/extract-vmlinux "$(find apt/files -type f -name 'vmlinuz*' -print -quit)" >vmlinux
	mv apt/files/usr/lib/modules usr/lib
	rm -rf "$modules"/{build,source} "$modules"/kernel/{sound,drivers/{gpu,media,net/wireless}}
	find "$modules" -name '*.ko.xz' -print0 | xargs -0 -n 200 -P "$(nproc)" nice unxz

	# Debian does not build siw.
	nice "${make[@]}" CONFIG_RDMA_SIW=m M="$PWD/source/drivers/infiniband/sw/siw" MO="$PWD/apt/siw" modules
	strip --strip-debug -o "$modules/kernel/drivers/infiniband/sw/siw.ko" apt/siw/siw.ko
	depmod --basedir usr "$release"
}

# The kernel's crates are built one after another, which leaves a core for the modules.
make_modules &
"${make[@]}" modules_prepare
wait $!
rm -rf apt
