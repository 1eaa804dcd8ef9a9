# SPDX-License-Identifier: GPL-2.0 OR MIT

CFLAGS = -O2 -Wall -Wextra -Werror
PROGRAMS = exchange.mpich exchange.openmpi

all: $(PROGRAMS)

$(PROGRAMS): exchange.%: exchange.c
	mpicc.$* $(CFLAGS) -o $@ $<
