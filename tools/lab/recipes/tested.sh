# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# What the lab was tested with, and how to get it once backports has moved on. The lab puts this
# before root.sh and stock-kernel.sh. The kernel's series is in tools/kernel-series, and the
# compiler is the one that built that kernel.
export TESTED_QEMU=11.1
export SNAPSHOT=${RNIC_LAB_SNAPSHOT:-http://snapshot.debian.org/archive/debian/20261230T120000Z}

# from_tested LIST COMMAND...: runs COMMAND, which fails unless apt offers what it wants. If it does
# fail, it runs again with the snapshot in the place of backports. LIST has the sources of the
# command in the array `apt`, and is changed only if the snapshot has helped.
# shellcheck disable=SC2154
from_tested() {
	local sources
	"${apt[@]}" update && "${@:2}" && return
	sources=$(<"$1")
	echo "trying the snapshot $SNAPSHOT"
	{
		grep -v trixie-backports <<<"$sources"
		echo "deb [check-valid-until=no] $SNAPSHOT trixie-backports main"
	} >"$1"
	"${apt[@]}" update && "${@:2}" && return
	echo "$sources" >"$1"
	"${apt[@]}" update
	return 1
}

offers_tested_qemu() {
	"${apt[@]}" --target-release trixie-backports --print-uris download qemu-system-x86 |
		grep -F " qemu-system-x86_1%3a$TESTED_QEMU."
}

# fetch_kernel SERIES: unpacks Debian's latest kernel of that series into `files`, and sets `release`.
# Backports keeps the source of a series for longer than its binaries.
fetch_kernel() {
	local version compiler
	rm -rf files ./*.deb
	version=$("${apt[@]}" --print-uris download "linux-source-$1" | cut -d ' ' -f 2 | cut -d _ -f 2)
	release=${version%%-*}+deb13-amd64
	[[ $version ]] && "${apt[@]}" download "linux-headers-$release=$version" &&
		dpkg-deb --extract ./*.deb files || return
	# The names of Rust's symbols depend on the compiler.
	compiler=$(sed -n 's/^CONFIG_RUSTC_VERSION_TEXT="\(.*\)"/\1/p' "files/usr/src/linux-headers-$release/.config")
	if [[ ${compiler%% (*} != "$(rustc --version | sed 's/ (.*//')" ]]; then
		echo "Linux $release was built by '$compiler', and the lab has $(rustc --version)"
		return 1
	fi
	rm ./*.deb
	"${apt[@]}" download "linux-source-$1=$version" linux-{base,binary-unsigned,modules}-"$release=$version" &&
		printf '%s\n' ./*.deb | xargs -P "$(nproc)" -I {} dpkg-deb --extract {} files
}
