#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The MPI example, UCX, libfabric and the lab's --ssh, on three RoCE nodes. Arguments, or else the
# tier, choose the parts of programs/middleware.sh. They share one boot and one set of packages.
# seconds: 60
source "$(dirname "$0")/../lib.sh"
example=$(dirname "$LAB")/examples/mpi

if (($# == 0)); then
	set -- ssh mpich
	! in_tier all || set -- "$@" openmpi tcp ucx ucx6 libfabric chaos=1
fi
cp "$example"/{Makefile,exchange.c,run} "$SCRATCH"
"$example/start" --share "$SCRATCH" --timeout 1200 -- \
	bash /opt/rnic/src/tools/tests/programs/middleware.sh "$@"
