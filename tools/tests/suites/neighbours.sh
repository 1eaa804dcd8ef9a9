#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Checked traffic beside a user who misbehaves, for a moment in each way. neighbours-busy has the
# long form.
# seconds: 90
# lab: --cpus 2
source /opt/rnic/src/tools/tests/lib.sh
source /opt/rnic/src/tools/tests/verbs.sh

baseline=$(objects)
rnic-verbs-tests "${@:-neighbours::}"
status=$?
check 'the adapter was never halted' lacks 'halting the adapter' dmesg
check 'no object is left' retry 30 objects_are "$baseline"
exit $status
