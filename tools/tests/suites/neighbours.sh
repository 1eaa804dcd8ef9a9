#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Checked traffic beside a user who misbehaves in the ways that the arguments name, by default the
# quick ones. neighbours-busy has them all, at length.
# seconds: 40
# lab: --cpus 2
# tier: all
# seconds: 120
# lab: --cpus 2 --nodes rnic-roce -- neighbours::
source /opt/rnic/src/tools/tests/lib.sh
source /opt/rnic/src/tools/tests/verbs.sh

baseline=$(objects)
(($#)) || set -- neighbours::{callers,connection,cqs,doorbell}
rnic-verbs-tests "$@"
status=$?
check 'the adapter was never halted' lacks 'halting the adapter' dmesg
check 'no object is left' retry 30 objects_are "$baseline"
exit $status
