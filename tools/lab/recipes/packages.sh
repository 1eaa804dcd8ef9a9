#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Installs the packages that its arguments name. Runs in a copy of the build root.
set -euo pipefail

apt-get --quiet update
DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet --no-install-recommends install "$@"
apt-get clean
