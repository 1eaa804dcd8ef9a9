#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The guided fuzzer, which the lab cannot lint: its crates do not include libFuzzer.
# tier: all
# seconds: 60
source "$(dirname "$0")/../lib.sh"
cd "$(dirname "$0")/../.." || exit

for target in commands work wire roce; do
	check_output "libFuzzer runs $target" $'\n'"ok $target: .* reach [0-9]{4,} edges" \
		tests/fuzz --guided --seconds 3 "$target"
done
check_output 'an input runs again' $'\nok roce: passed' tests/fuzz --input "$PWD/Cargo.toml" roce
check 'clippy: tools/fuzz' cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- \
	-D warnings -D clippy::undocumented_unsafe_blocks
