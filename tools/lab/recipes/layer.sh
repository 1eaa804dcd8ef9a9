#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# usage: layer.sh copy|compare BASE
#
# Runs on the host, in the new cache entry, before and after packages are installed in `root`.
# Hard links save the space, as an overlay would: the cache may itself lie on one, in a container.
set -euo pipefail
umask 022
base=$2

# dpkg replaces a file of /usr by renaming, so the base keeps its own. Scripts append to the others.
copy() {
	mkdir root
	cp --archive --link "$base/usr" root
	find "$base" -mindepth 1 -maxdepth 1 ! -name usr -exec cp --archive --target-directory=root {} +
}

# Copies what is new or has changed to `layer`.
compare() {
	list() { (cd "$1" && find . \( -type d -printf '- %p\0' \) -o -printf '%T@,%s %p\0' | sort -z); }
	mkdir layer
	comm -z -13 <(list "$base") <(list root) | cut -z -d ' ' -f 2- |
		tar --create --directory=root --null --no-recursion --files-from=- | tar --extract --directory=layer
	# With one owner, an ordinary user can delete the cache.
	find . \( ! -uid 0 -o ! -gid 0 \) -exec chown --no-dereference 0:0 {} +
}

"$1"
