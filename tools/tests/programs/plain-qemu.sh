#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Runs the manual's QEMU command line. The model and the guest have nothing of rnic but the
# packages in the working folder. For `rnic-lab exec`, where there is no route out.
set -euo pipefail
kernel=/opt/rnic/kernel
release=$(<$kernel/release)
guest=/tmp/guest

dpkg-deb --extract rnic-model_*.deb /tmp/host
PATH=/tmp/host/usr/bin:$PATH
for package in rnic-{modules,provider}*.deb; do dpkg-deb --extract "$package" $guest; done
cd $guest
mkdir dev proc sys
ln -s usr/lib usr/lib64 usr/bin .
ldd /usr/bin/rping usr/lib/*/libibverbs/librnic* | grep -o ' /[^ ]*\|/lib64[^ ]*' | sort -u |
	sed 's|^ *|/usr|' | xargs cp --parents --dereference --target-directory=. /usr/bin/{rping,busybox}
modprobe --dirname $kernel/usr --set-version "$release" --show-depends --all rdma_ucm virtio_net |
	sed -n "s|^insmod $kernel/\([^ ]*\).*|\1|p" | sort -u |
	(cd $kernel && xargs cp --parents --target-directory=$guest)
cp "$kernel/usr/lib/modules/$release"/modules.{order,builtin,builtin.modinfo} "usr/lib/modules/$release"
depmod --basedir usr "$release"

cat >init <<'END'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
modprobe -aq rdma_ucm virtio_net $(cat /sys/bus/pci/devices/*/modalias) || true
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
until rping -s -a 10.0.2.15 -C 3 -V; do sleep 1; done &
until rping -c -a 10.0.2.15 -C 3 -V -v; do sleep 1; done
poweroff -f
END
chmod +x init
find . | cpio --quiet --create --format=newc >/tmp/initramfs

cd /tmp
script=$(sed -n '/^  rnic-model --socket/,/^$/p' /opt/rnic/src/Documentation/model.rst)
timeout 120 sh -ec "$script" - -kernel $kernel/vmlinux -initrd initramfs -nographic -no-reboot \
	-append 'console=ttyS0 quiet panic=-1 no_timer_check' </dev/null
