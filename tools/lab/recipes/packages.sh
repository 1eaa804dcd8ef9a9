#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Installs the packages that its arguments name. Runs in a copy of the build root.
set -euo pipefail

apt-get --quiet update
# Some libraries are from backports. What must match them, such as gdb's, has to come from there too.
DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet --no-install-recommends \
	--solver 3.0 --no-strict-pinning install "$@"
apt-get distclean
