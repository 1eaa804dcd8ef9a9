#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Makes a disk for the guests from the root, or from a layer of packages. Programs start faster from
# an image than over 9p.
set -euo pipefail

mkfs.erofs --quiet root.erofs /opt/rnic/root
