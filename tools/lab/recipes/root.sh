#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Makes the Debian root that builds the modules, runs QEMU and becomes the guests' disk.
# Runs after tested.sh, on the host, in the new cache entry.
# $1 is the Debian mirror; mmdebstrap has a default.
set -euo pipefail

export BACKPORTS='qemu-system-x86 libelf-dev libdw-dev'
export PACKAGES='
	rustc rust-src rust-clippy rustfmt cargo bindgen libclang-dev shellcheck python3-sphinx
	make gcc libc6-dev flex bison bc libssl-dev pahole pkgconf xz-utils zstd cpio erofs-utils
	libibverbs-dev librdmacm-dev libnl-3-dev libnl-route-3-dev
	rdma-core ibverbs-providers ibverbs-utils rdmacm-utils python3-pyverbs
	perftest libfabric-bin qperf nvme-cli fio nfs-kernel-server nfs-common e2fsprogs
	tshark iproute2 iputils-ping socat ethtool netbase
	busybox-static kmod pciutils procps psmisc strace less ca-certificates'

# shellcheck disable=SC2086 # The package lists are split into words.
install() {
	export DEBIAN_FRONTEND=noninteractive
	local apt=(apt-get --yes --quiet --no-install-recommends) mirror
	# shellcheck disable=SC2016 # This is apt's syntax.
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Release: trixie' | head -n 1)
	printf '%s main\n' "deb $mirror trixie" "deb-src $mirror trixie" "deb $mirror trixie-backports" \
		>/etc/apt/sources.list
	local untested=
	from_tested /etc/apt/sources.list offers_tested_qemu || untested=1
	"${apt[@]}" --target-release trixie-backports install $BACKPORTS
	[[ -z $untested ]] || echo "the lab was tested with QEMU $TESTED_QEMU, which neither backports nor" \
		"its snapshot offered; trying $(dpkg-query -Wf '${Version}' qemu-system-x86)" >/etc/untested
	"${apt[@]}" install $PACKAGES

	# libibverbs' private headers are in its source alone.
	mkdir /usr/src/rdma-core
	cd /tmp
	"${apt[@]}" source --tar-only --download-only rdma-core
	tar -C /usr/src/rdma-core --strip-components=1 -xf rdma-core_*.orig.tar.*z

	useradd --create-home --shell /bin/bash user
	dpkg-query --show rustc bindgen gcc >/etc/toolchain
}

# A host without mmdebstrap or Debian's keys gets them from its own apt, without installing them.
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if ! command -v mmdebstrap >/dev/null || [[ ! -e $keyring ]]; then
	mkdir -p fetched/lists/partial
	apt=(apt-get --quiet -o "Dir::State::Lists=$PWD/fetched/lists" -o "Dir::Cache=$PWD/fetched"
		-o APT::Sandbox::User=root)
	"${apt[@]}" update || true # A source that fails may not be the one that is needed.
	(cd fetched && "${apt[@]}" download mmdebstrap debian-archive-keyring)
	for package in fetched/*.deb; do dpkg-deb --extract "$package" fetched; done
	PATH=$PWD/fetched/usr/bin:$PATH
	keyring=$PWD/fetched$keyring
fi

if ! grep -aqE '\((12/bookworm|13/trixie)\)' "$keyring"; then
	echo "this host's debian-archive-keyring is too old for trixie; install Debian 13's package" >&2
	exit 1
fi

INSTALL="$(declare -f from_tested offers_tested_qemu install); install"
export INSTALL
# shellcheck disable=SC2016 # mmdebstrap's shell expands the hook.
mmdebstrap --verbose --mode=unshare --variant=apt --architectures=amd64 --keyring="$keyring" \
	--aptopt='Acquire::Languages "none"' --aptopt='APT::Sandbox::User "root"' \
	--aptopt='Acquire::Retries "3"' --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--customize-hook='chroot "$1" bash -ec "$INSTALL"' \
	trixie root "$@"

mkdir -p root/opt/rnic root/share
# With one owner, an ordinary user can delete the cache.
chown -R --no-dereference 0:0 root
rm -rf fetched
