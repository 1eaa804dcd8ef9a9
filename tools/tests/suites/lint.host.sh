#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The linters that need no kernel. They run in the lab's build root, so that everyone has the same
# versions.
# tier: check
# seconds: 60
[[ ${1-} == inside ]] ||
	exec "$(dirname "$0")/../../rnic-lab" exec --kernel none -- bash tools/tests/suites/lint.host.sh inside
source "$(dirname "$0")/../lib.sh"

mapfile -t files < <(find . \( -name .git -o -name target \) -prune -o -type f -print)
mapfile -t rust < <(printf '%s\n' "${files[@]}" | grep '\.rs$')
mapfile -t shell < <({
	grep -lzP '\A#!.*\b(ba)?sh\b' "${files[@]}"
	printf '%s\n' "${files[@]}" | grep '\.sh$'
} | sort -u)
mapfile -t qemu_users < <(grep -lF '"vfio-user-pci"' "${files[@]}" | grep -v '/tests/.*\.rs$')

# all_contain TEXT FILE...
all_contain() {
	local file status=0
	(($# > 1)) || return
	for file in "${@:2}"; do [[ $(<"$file") == *"$1"* ]] || fail_with echo "$file" || status=1; done
	return $status
}

check 'the sources are found' test ${#rust[@]} -gt 0 -a ${#shell[@]} -gt 0 || exit
check rustfmt rustfmt --check "${rust[@]}"
check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
check 'licence tags' all_contain SPDX-License-Identifier "${rust[@]}" "${shell[@]}"
# With its default of 5 s, QEMU gives up for good on a model that a debugger has stopped.
check "QEMU's arguments have the long timeout" all_contain x-msg-timeout "${qemu_users[@]}"
check 'clippy: tools' env -C tools cargo clippy --frozen --workspace --all-targets -- -D warnings
check Sphinx sphinx-build -q -W -E -C Documentation /opt/rnic/out/lint/html
