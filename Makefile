# SPDX-License-Identifier: GPL-2.0
#
# The kernel's build system reads Kbuild, not this file.

# A Linux 7.3 build tree with Rust enabled, and the folder for what is built against it.
KDIR ?= /lib/modules/$(shell uname -r)/build
MO ?= $(CURDIR)/tools/target/module
# Where `make deb` puts the packages.
export DEBS ?= $(CURDIR)/tools/target/deb

.PHONY: modules demo test lint fuzz soak bench clean help
.PHONY: install install-provider install-driver deb

modules:
	@grep -qs '^CONFIG_RUST=y' "$(KDIR)/.config" || { \
		echo "KDIR=$(KDIR) is no kernel build tree with CONFIG_RUST=y; 'make demo' needs none" >&2; \
		exit 1; }
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" MO="$(abspath $(MO))" CONFIG_INFINIBAND_RNIC=m modules

demo:
	@tools/rnic-lab run --timeout 120 -- /opt/rnic/src/tools/lab/guest/demo

test:
	@tools/tests/run

lint:
	@tools/tests/run lint

fuzz:
	@tools/tests/fuzz $(FUZZ)

soak:
	@tools/tests/soak $(SOAK)

bench:
	@cargo run --quiet --manifest-path tools/Cargo.toml --package rnic-bench -- $(BENCH)

install:
	@tools/packaging/install model

install-provider install-driver:
	@tools/packaging/install $(@:install-%=%)

deb:
	@tools/packaging/deb "$$DEBS"

clean:
	rm -rf tools/target

help:
	@echo 'make demo        boot a guest with the adapter and show it at work'
	@echo 'make test        run the linters and every test'
	@echo 'make lint        run rustfmt, clippy and shellcheck'
	@echo 'make KDIR=DIR    build tools/target/module/rnic.ko for the kernel built in DIR'
	@echo 'make fuzz        fuzz the model; FUZZ="--seconds N" says for how long'
	@echo 'make soak        run traffic and faults; SOAK="MINUTES SEED", by default 30 and 1'
	@echo 'make bench       measure rnic, siw and rxe; BENCH=--help shows the options'
	@echo 'make install     install the model; also install-driver and install-provider'
	@echo 'make deb         build Debian packages of all three in tools/target/deb'
	@echo 'make clean       remove what was built from this checkout'
