#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The linters. They run in the lab's build root, so that everyone has the same versions.
# tier: check
# seconds: 100
[[ ${1-} == inside ]] ||
	exec "$(dirname "$0")/../../rnic-lab" exec -- bash tools/tests/suites/lint.host.sh inside
source "$(dirname "$0")/../lib.sh"
out=/opt/rnic/out/lint

mapfile -t files < <(find . \( -name .git -o -name target \) -prune -o -type f -print)
mapfile -t rust < <(printf '%s\n' "${files[@]}" | grep '\.rs$')
mapfile -t shell < <(grep -lzP '\A(#!/bin/(ba)?sh|#.*\n# shellcheck shell=)' "${files[@]}")

unlicensed() { ! grep -L SPDX-License-Identifier "$@" | grep .; }

check rustfmt rustfmt --check "${rust[@]}"
check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
check 'licence tags' unlicensed "${rust[@]}" "${shell[@]}"
check 'clippy: tools' env -C tools cargo clippy --frozen --workspace --all-targets -- -D warnings
strict=(-j"$(nproc)" CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror)
check 'clippy: rnic.ko' make KDIR="$KDIR" MO=$out/rnic "${strict[@]}"
check rustdoc make KDIR="$KDIR" MO=$out/rnic "${strict[@]}" rustdoc
check Sphinx sphinx-build -q -W -E -C Documentation $out/html
check 'clippy: rnic_ktest.ko' make -C "$KDIR" M="$PWD/tools/ktest" MO=$out/ktest "${strict[@]}"
