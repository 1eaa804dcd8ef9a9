# SPDX-License-Identifier: GPL-2.0
#
# The kernel's build system reads Kbuild, not this file.

# The series of Linux that the driver supports, the oldest first.
SERIES := $(strip $(file <tools/kernel-series))
# A kernel build tree with Rust enabled, and the folder for what is built against it.
KDIR ?= /lib/modules/$(shell uname -r)/build
MO ?= $(CURDIR)/tools/target/module
# Where `make deb` puts the packages.
export DEBS ?= $(CURDIR)/tools/target/deb

KBUILD = $(MAKE) -C "$(KDIR)" M="$(CURDIR)" MO="$(abspath $(MO))" CONFIG_INFINIBAND_RNIC=m

.PHONY: modules check-kernel rustdoc rust-analyzer htmldocs
.PHONY: demo check test test-all lint fuzz soak bench clean help
.PHONY: install install-provider install-driver deb

modules: check-kernel
	+$(KBUILD) modules

check-kernel:
	@grep -qs '^CONFIG_RUST=y' "$(KDIR)/.config" || { \
		echo "KDIR=$(KDIR) is no kernel build tree with CONFIG_RUST=y; 'make demo' needs none" >&2; \
		exit 1; }
	@release=$$(cat "$(KDIR)/include/config/kernel.release") && \
		case " $(SERIES) " in *" $$(echo "$$release" | cut -d . -f 1,2) "*) ;; *) \
		printf 'KDIR=%s is Linux %s, and rnic is made for %s\n' "$(KDIR)" "$$release" '$(SERIES)' >&2; \
		printf '%s\n' $(SERIES) "$$release" | sort --version-sort --check=quiet && \
		echo 'trying it all the same' >&2; esac

ifeq ($(origin KDIR),file)
rustdoc:
	@tools/rnic-lab exec -- make --silent rustdoc MO=/opt/rnic/out/module
	@echo 'see tools/target/lab/module/doc/rnic_main/index.html'
else
rustdoc: check-kernel
	+$(KBUILD) rnic-doc=y modules
endif

# The kernel's script does not know where the bindings are.
rust-analyzer: modules
	+$(KBUILD) rust-analyzer
	sed '/"RUST_MODFILE"/i "RNIC_BINDINGS": "$(abspath $(MO))/bindings_generated.rs",' \
		"$(MO)/rust-project.json" >rust-project.json

htmldocs:
	@tools/rnic-lab exec --kernel none -- sphinx-build -q -W -E -C -D project=rnic Documentation /opt/rnic/out/html
	@echo 'see tools/target/lab/html/index.html'

demo:
	@tools/rnic-lab run --nodes rnic --timeout 120 -- /opt/rnic/src/tools/lab/guest/demo
	@tools/rnic-lab run --nodes rnic-roce --timeout 120 -- /opt/rnic/src/tools/lab/guest/demo

check test:
	@tools/tests/run --tier $@

test-all:
	@tools/tests/run --tier all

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
	@echo 'make demo        show the adapter at work in a guest, as iWARP and as RoCE'
	@echo 'make check       run the linters, the host tests and one guest'
	@echo 'make test        also test every feature once in guests, as CI does'
	@echo 'make test-all    also the debug kernel, the full matrices, counts and packaging'
	@echo 'make lint        run rustfmt, clippy, shellcheck and Sphinx, on all that needs no kernel'
	@echo 'make KDIR=DIR    build tools/target/module/rnic.ko for the kernel built in DIR'
	@echo 'make rustdoc     document the driver; also rust-analyzer, which needs KDIR'
	@echo 'make htmldocs    build the manual'
	@echo 'make fuzz        fuzz the model; FUZZ="--guided --seconds N" says how, and how long'
	@echo 'make soak        run traffic and faults; SOAK="MINUTES SEED iwarp|roce", by default "30 1 iwarp"'
	@echo 'make bench       measure rnic, siw and rxe; BENCH=--help shows the options'
	@echo 'make install     install the model; also install-driver and install-provider'
	@echo 'make deb         build Debian packages of all three in tools/target/deb'
	@echo 'make clean       remove what was built from this checkout'
