#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# As many objects and bytes as the device advertises, and the model's stricter mode.
# tier: all
# seconds: 240
# lab: --memory 2048 --model-arg=--no-receive-wait
# seconds: 240
# lab: --memory 2048 --nodes rnic-roce
source /opt/rnic/src/tools/tests/lib.sh
source /opt/rnic/src/tools/tests/verbs.sh

check 'objects are counted' objects || exit
baseline=$OUTPUT
tests=(counts::)
[[ $RNIC_KIND == rnic-roce ]] || tests+=(impatient::)
rnic-verbs-tests "${tests[@]}" || exit
check 'no object is left' retry 30 objects_are "$baseline"
