#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Builds the stock kernel's source with the options in its arguments: guest.config and debug.config.
# Runs as stock-kernel.sh does, and leaves the same files.
set -euo pipefail
source=/opt/rnic/stock/source

# Rust with KASAN needs clang, of the LLVM that rustc uses. Only this kernel does, so it is kept here.
llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
mkdir -p debs/lists/partial build
apt=(apt-get --quiet -o "Dir::State::Lists=$PWD/debs/lists" -o "Dir::Cache=$PWD/debs")
"${apt[@]}" update
(cd debs && "${apt[@]}" download "clang-$llvm" "libclang-cpp$llvm" "libllvm$llvm")
for package in debs/*.deb; do dpkg-deb --extract "$package" llvm; done
rm -r debs
cat >clang <<END
#!/bin/sh
LD_LIBRARY_PATH=$PWD/llvm/usr/lib/llvm-$llvm/lib:$PWD/llvm/usr/lib/x86_64-linux-gnu \\
	exec $PWD/llvm/usr/lib/llvm-$llvm/bin/clang "\$@"
END
chmod +x clang

printf '%s\n' "$@" >wanted.config
make -C $source O="$PWD/build" CC="$PWD/clang" KCONFIG_ALLCONFIG="$PWD/wanted.config" allnoconfig
# make prefers this name, so whoever builds against the tree gets its compiler.
cat >build/GNUmakefile <<END
\$(or \$(MAKECMDGOALS),all) &:
	@\$(MAKE) -f Makefile CC=$PWD/clang \$(MAKECMDGOALS)
.PHONY: \$(or \$(MAKECMDGOALS),all)
END
if grep ^CONFIG wanted.config | grep -vxFf build/.config; then
	echo 'the kernel did not take these options' >&2
	exit 1
fi

make -C build -j"$(nproc)" vmlinux modules
make -C build INSTALL_MOD_PATH="$PWD/usr" modules_install
cp build/include/config/kernel.release release
cp build/vmlinux .
