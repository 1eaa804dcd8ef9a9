#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Unpacks Debian's kernel and prepares its source for building Rust modules, which the headers
# package cannot do: it lacks the metadata of the kernel's crates.
# Runs in the build root, in the new cache entry, and leaves there what every kernel's recipe
# leaves: release, vmlinux, build/ and usr/lib/modules/.
set -euo pipefail
series=$1

mkdir -p apt/lists/partial
options=(--quiet -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt")
apt-get "${options[@]}" update
version=$(apt-cache "${options[@]}" show --no-all-versions "linux-source-$series" |
	sed -n 's/^Version: //p') || true
if [[ ! $version ]]; then
	echo "Debian's trixie-backports has no Linux $series; build one, and give the lab --kernel DIR" >&2
	exit 1
fi
release=${version%%-*}+deb13-amd64
echo "$release" >release

(cd apt && apt-get "${options[@]}" download "linux-source-$series=$version" \
	linux-{base,headers,binary-unsigned,modules}-"$release=$version")
for package in apt/*.deb; do dpkg-deb --extract "$package" apt/files; done

mkdir -p source build usr/lib
tar -C source --strip-components=1 --no-same-owner -xf "apt/files/usr/src/linux-source-$series.tar.xz"
cp "apt/files/usr/src/linux-headers-$release"/{.config,Module.symvers} build
make -C source O="$PWD/build" KERNELRELEASE="$release" olddefconfig
make -C build -j"$(nproc)" KERNELRELEASE="$release" modules_prepare

# An emulated guest is slow to decompress, so it gets the kernel and its modules unpacked.
source/scripts/extract-vmlinux "$(find apt/files -type f -name 'vmlinuz*' -print -quit)" >vmlinux
mv apt/files/usr/lib/modules usr/lib
modules=usr/lib/modules/$release
rm -rf "$modules"/{build,source} "$modules"/kernel/{sound,drivers/{gpu,media,net/wireless}}
find "$modules" -name '*.ko.xz' -print0 | xargs -0 -n 200 -P "$(nproc)" unxz

# Debian does not build siw.
make -C build -j"$(nproc)" KERNELRELEASE="$release" CONFIG_RDMA_SIW=m \
	M="$PWD/source/drivers/infiniband/sw/siw" MO="$PWD/apt/siw" modules
strip --strip-debug -o "$modules/kernel/drivers/infiniband/sw/siw.ko" apt/siw/siw.ko
depmod --basedir usr "$release"
rm -rf apt
