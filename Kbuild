# SPDX-License-Identifier: GPL-2.0

obj-$(CONFIG_INFINIBAND_RNIC) += rnic.o
rnic-y := rnic_main.o sys/helpers.o

# Only Rust calls the helpers, so they need no prototypes.
CFLAGS_sys/helpers.o := -Wno-missing-prototypes -Wno-missing-declarations

# Just the flags that bear on layout: libclang does not know all of GCC's.
rnic_bindgen_cflags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -fms-% -funsigned-char -fshort-wchar, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	$(modname_flags) -DMODULE -D__BINDGEN__ -fno-builtin -w -Wp,-MMD,$(depfile)

quiet_cmd_rnic_bindgen = BINDGEN $@
      cmd_rnic_bindgen = $(BINDGEN) $< -o $@ \
	$(shell grep -Ev '^$(pound)|^$$' $(src)/sys/bindgen_parameters) -- $(rnic_bindgen_cflags)

targets += bindings_generated.rs
export RNIC_BINDINGS := $(abspath $(obj))/bindings_generated.rs

$(obj)/bindings_generated.rs: $(src)/sys/helpers.c $(src)/sys/bindgen_parameters FORCE
	$(call if_changed_dep,rnic_bindgen)

$(obj)/rnic_main.o: $(obj)/bindings_generated.rs

# For `make rustdoc`.
quiet_cmd_rnic_rustdoc = RUSTDOC $@
      cmd_rnic_rustdoc = OBJTREE=$(abspath $(objtree)) RUST_MODFILE=rnic $(RUSTDOC) $< -o $@ \
	$(filter-out --remap-path-scope=%,$(rust_flags)) \
	-Zunstable-options -Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' \
	$(addprefix --extern ,kernel pin_init zerocopy zerocopy_derive) -L $(objtree)/rust \
	--sysroot=/dev/null --document-private-items

always-$(rnic-doc) += doc
$(obj)/doc: $(src)/rnic_main.rs $(obj)/bindings_generated.rs FORCE
	$(call cmd,rnic_rustdoc)
