#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# lab: --nodes rnic,rnic
# lab: --nodes rnic,rnic --model-arg=--crc
# lab: --nodes rnic,siw
# lab: --nodes rnic,siw --model-arg=--crc
#
# Unmodified programs between two guests, with each kind of adapter as the server.

# shellcheck source=tools/tests/wire/lib.sh
source /opt/rnic/src/tools/tests/wire/lib.sh

for SERVER_NODE in 0 1; do
	programs 4
	programs 6
	[[ $(kind 0) != "$(kind 1)" ]] || break
done
exit 0
