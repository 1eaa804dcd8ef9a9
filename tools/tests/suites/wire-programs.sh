#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# seconds: 35
# lab: --nodes rnic,siw
# tier: all
# lab: --nodes rnic,rnic
# lab: --nodes rnic,rnic --model-arg=--crc
# lab: --nodes rnic,siw --model-arg=--crc
#
# Unmodified programs between two guests, with each kind of adapter as the server.

# shellcheck source=tools/tests/wire/lib.sh
source /opt/rnic/src/tools/tests/wire/lib.sh

for SERVER_NODE in 0 1; do
	# The short form gives each server one family.
	if in_tier all || ((SERVER_NODE == 0)); then programs 4; fi
	if in_tier all || ((SERVER_NODE == 1)); then programs 6; fi
	[[ $(kind 0) != "$(kind 1)" ]] || break
done
exit 0
