#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The adapter's flash file outlives the model and the guest.
# seconds: 20
# shellcheck disable=SC2016 # The guest's shell expands the quoted commands.
source "$(dirname "$0")/../lib.sh"
flash="$SCRATCH/my flash, v1"
serial=SN-$RANDOM-$RANDOM

# Runs a shell command in the driver's debugfs folder.
with_flash() {
	"$LAB" run --cpus 1 --timeout 120 --model-arg="--flash=$flash" -- \
		sh -ec "cd /sys/kernel/debug/rnic/*/; $1"
}

check_output 'a serial number is written' "$serial" with_flash "echo $serial >serial; cat serial"
check_output 'and is there after a restart' $'\n'"$serial\$" with_flash 'cat serial'

cp "$flash" "$SCRATCH/good"
LC_ALL=C sed 's/SN-/XX-/' "$SCRATCH/good" >"$SCRATCH/altered"
head -c -3 "$SCRATCH/good" >"$SCRATCH/half-written"
for damage in altered half-written; do
	cp "$SCRATCH/$damage" "$flash"
	check_fails "a file that is $damage is refused" 'my flash, v1.*the model ended' with_flash true
	check "and left $damage" cmp "$SCRATCH/$damage" "$flash"
done
