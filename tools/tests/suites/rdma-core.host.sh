#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The provider with the rdma-core of Debian testing, and in a release that it was not built for.
# tier: all
# seconds: 150

# shellcheck source=tools/tests/lib.sh
source "$(dirname "$0")/../lib.sh"
self=(bash /opt/rnic/src/tools/tests/suites/rdma-core.host.sh)
libraries=/share/new/usr/lib/x86_64-linux-gnu

# The host's apt does it, with the lab's mirror and keys.
fetch() {
	local mirror package apt=(apt-get --quiet -o "Dir::State=$PWD" -o "Dir::Cache=$PWD" -o APT::Sandbox::User=root
		-o "Dir::Etc::SourceList=$PWD/sources" -o Dir::Etc::SourceParts=- -o Acquire::Languages=none)
	read -r _ mirror _ < <("$LAB" exec -- cat /etc/apt/sources.list) &&
		"$LAB" exec -- cat /usr/share/keyrings/debian-archive-keyring.gpg >keys.gpg || return
	printf "%s [signed-by=$PWD/keys.gpg] %s testing main\n" deb "$mirror" deb-src "$mirror" >sources
	mkdir -p lists/partial source && "${apt[@]}" update &&
		"${apt[@]}" download libibverbs1 libibverbs-dev librdmacm1t64 ibverbs-utils &&
		"${apt[@]}" source --download-only --tar-only rdma-core || return
	for package in *.deb; do dpkg-deb --extract "$package" new || return; done
	tar -C source --strip-components=1 -xf rdma-core_*.orig.tar.*z
}

build() {
	RUSTFLAGS="-L$libraries" CARGO_TARGET_DIR=/opt/rnic/out/testing make -C /opt/rnic/src install-provider \
		RDMA_CORE_SRC=/share/source LIBDIR=/share/lib DESTDIR=/share/installed
}

guest() {
	local ours=(/usr/lib/x86_64-linux-gnu/libibverbs.so.1.*)
	mkdir /tmp/older && cp "${ours[0]}" /tmp/older/libibverbs.so.1.14.50.0 &&
		ln -s libibverbs.so.1.14.50.0 /tmp/older/libibverbs.so.1 || return
	check_fails 'the provider keeps out of another release' 'is for rdma-core 56, not 50.*No IB devices' \
		env LD_LIBRARY_PATH=/tmp/older ibv_devinfo

	rm /etc/libibverbs.d/* && cp -r installed/etc / && cp -r installed/share/lib . || return
	export LD_LIBRARY_PATH=$libraries
	check_output "testing's ibv_devinfo" PORT_ACTIVE new/usr/bin/ibv_devinfo
	rnic-verbs-tests lengths:: cq:: srq:: windows:: domains:: dmabuf:: device_memory:: \
		roce::{datagrams,placement,paging,xrc}
}

if (($#)); then
	"$1"
	exit
fi
cd "$SCRATCH" || exit
check "testing's rdma-core is fetched" fetch || exit
check_output 'the provider builds against it' 'librnic-rdmav(6[5-9]|[7-9][0-9])\.so' \
	"$LAB" exec --share . -- "${self[@]}" build || exit
"$LAB" run --nodes rnic-roce --share . --timeout 600 -- "${self[@]}" guest
