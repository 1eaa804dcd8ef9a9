# SPDX-License-Identifier: GPL-2.0 OR MIT

CFLAGS = -Wall -Wextra -Werror
LDLIBS = -libverbs

all: $(basename $(filter-out common.c,$(wildcard *.c)))

%: %.c common.o
	$(CC) $(CFLAGS) -o $@ $^ $(LDLIBS)

common.o: common.h
