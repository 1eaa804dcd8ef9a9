#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The tests of the host's crates, each as a case.
# tier: check
# seconds: 40
set -o pipefail
cd "$(dirname "$0")/../.." || exit

cargo test --locked --no-fail-fast --color=never |
	sed -uE 's/^test (.*) \.\.\. ok$/ok \1/; s/^test (.*) \.\.\. (FAILED|ignored.*)$/not ok \1/; /^$/d'
