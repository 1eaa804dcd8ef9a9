#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Makes the guests' disk from the root. Programs start faster from an image than over 9p.
set -euo pipefail

mkfs.erofs --quiet root.erofs /opt/rnic/root
