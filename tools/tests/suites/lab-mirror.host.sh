#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# What the lab's recipes do once Debian has moved on, with a mirror and a snapshot that are made up.
# seconds: 5
[[ ${1-} == inside ]] ||
	exec "$(dirname "$0")/../../rnic-lab" exec --kernel none -- bash tools/tests/suites/lab-mirror.host.sh inside
source "$(dirname "$0")/../lib.sh"
RNIC_LAB_SNAPSHOT=file:$SCRATCH/snapshot
source "$(dirname "$0")/../../lab/recipes/tested.sh"
cd "$SCRATCH" || exit

mkdir -p lists/partial
apt=(apt-get --quiet -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Dir::State::Status=/dev/null
	-o "Dir::Etc::SourceList=$PWD/sources" -o Acquire::AllowInsecureRepositories=1 --allow-unauthenticated)
index=dists/trixie-backports/main/binary-amd64/Packages
own_rustc=$(rustc --version)

# package ARCHIVE NAME VERSION: adds one, of the files in `tree`.
package() {
	local file=$1/$2.deb fields
	printf -v fields '%s\n' "Package: $2" "Version: $3" 'Architecture: amd64' 'Maintainer: -' 'Description: -'
	mkdir -p tree/DEBIAN && printf %s "$fields" >tree/DEBIAN/control
	dpkg-deb --build -Znone tree "$file" >/dev/null && rm -r tree
	printf '%sFilename: %s\nSize: %s\nSHA256: %.64s\n\n' "$fields" "$2.deb" "$(wc -c <"$file")" \
		"$(sha256sum "$file")" >>"$1/$index"
}

# archive NAME QEMU KERNEL [RUSTC]: without RUSTC it has only the source of KERNEL.
archive() {
	local release=$3+deb13-amd64 part
	rm -rf "$1" && mkdir -p "$1/${index%/*}"
	package "$1" qemu-system-x86 "1:$2+ds-1"
	package "$1" "linux-source-${3%.*}" "$3-1~bpo13+1"
	if (($# == 4)); then
		mkdir -p "tree/usr/src/linux-headers-$release"
		echo "CONFIG_RUSTC_VERSION_TEXT=\"$4\"" >"tree/usr/src/linux-headers-$release/.config"
		for part in headers base binary-unsigned modules; do package "$1" "linux-$part-$release" "$3-1~bpo13+1"; done
	fi
	{
		printf '%s\n' 'Suite: trixie-backports' 'Date: Sat, 01 Jan 2000 00:00:00 UTC'
		[[ $1 != snapshot ]] || echo 'Valid-Until: Sat, 08 Jan 2000 00:00:00 UTC'
		printf 'SHA256:\n %.64s %s %s\n' "$(sha256sum "$1/$index")" "$(wc -c <"$1/$index")" "${index#*backports/}"
	} >"$1/dists/trixie-backports/Release"
}

# chosen COMMAND...: prints the kernel's release, if any, and the source that is left.
chosen() {
	local release='' status=0
	echo "deb file:$SCRATCH/mirror trixie-backports main" >sources
	rm -f lists/_*
	from_tested sources "$@" || status=$?
	echo "$release $(<sources)"
	return $status
}
on_mirror='deb [^ ]*/mirror [^ ]* main$' on_snapshot='deb [^ ]* [^ ]*/snapshot [^ ]* main$'

archive snapshot "$TESTED_QEMU.1" 7.3.1 "$own_rustc"
archive mirror "$TESTED_QEMU.2" 7.3.2 "$own_rustc"
check_output "the mirror's QEMU, while it is the tested one" "$on_mirror" chosen offers_tested_qemu
check_output 'and its kernel' "7.3.2.deb13-amd64 $on_mirror" chosen fetch_kernel 7.3

archive mirror "${TESTED_QEMU}0.0" 7.5.1 "$own_rustc"
check_output "the snapshot's QEMU, once the mirror has a newer" "$on_snapshot" chosen offers_tested_qemu
check_output 'its kernel, once the series has gone' "7.3.1.deb13-amd64 $on_snapshot" chosen fetch_kernel 7.3
archive mirror "$TESTED_QEMU.2" 7.3.2
check_output 'or only its source is left' "7.3.1.deb13-amd64 $on_snapshot" chosen fetch_kernel 7.3
archive mirror "$TESTED_QEMU.2" 7.3.2 'rustc 9.0.0 (0 2030-01-01)'
check_output 'or another compiler has built it' "built by 'rustc 9.0.0.*7.3.1.deb13-amd64 $on_snapshot" \
	chosen fetch_kernel 7.3
rm -r mirror
check_output 'or backports is closed' "7.3.1.deb13-amd64 $on_snapshot" chosen fetch_kernel 7.3

archive mirror 99.0.0 7.5.1 "$own_rustc"
rm -r snapshot
check_fails 'without a snapshot, the mirror stays' "$on_mirror" chosen offers_tested_qemu
check_fails 'and there is no kernel' "$on_mirror" chosen fetch_kernel 7.3
