# SPDX-License-Identifier: GPL-2.0 OR MIT

CFLAGS = -O2 -Wall -Wextra -Werror
LDLIBS = -lrdmacm -libverbs

all: server client

%: %.c common.h
	$(CC) $(CFLAGS) -o $@ $< $(LDLIBS)
