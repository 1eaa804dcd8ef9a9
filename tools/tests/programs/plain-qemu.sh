#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Runs the manual's QEMU command line for iWARP, or with the argument `cable` that for two RoCE
# guests, as an ordinary user. The models and the guests have nothing of rnic but the packages in
# the working folder. For `rnic-lab exec`, where there is no route out.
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
ip address add "$own/24" dev eth0
if [ "$own" = "$server" ]; then
	until rping -s -a "$own" -C 3 -V; do sleep 1; done &
fi
if [ "$own" = "$client" ]; then
	until ping -c 1 "$server"; do sleep 1; done
	until rping -c -a "$server" -C 3 -V -v; do sleep 1; done
	[ "$own" = "$server" ] || echo "plain TCP from $own" | nc "$server" 7
else
	nc -l -p 7 </dev/null
fi
poweroff -f
END
chmod +x init
find . | cpio --quiet --create --format=newc >/tmp/initramfs

manual=/opt/rnic/src/Documentation/model.rst

# boot SCRIPT OWN SERVER CLIENT: the last three are hosts of one subnet.
boot() {
	timeout 240 "${as[@]}" sh -ec "$1" - -kernel $kernel/vmlinux -initrd /tmp/initramfs -nographic -no-reboot \
		-append "console=ttyS0 quiet panic=-1 no_timer_check own=10.0.2.$2 server=10.0.2.$3 client=10.0.2.$4" </dev/null
}

install --directory --mode 777 /tmp/sockets
cd /tmp/sockets
if [[ ${1-} == cable ]]; then
	as=(setpriv --reuid user --regid user --clear-groups)
	script=$(sed -n '/^   rnic-model --protocol roce/,/^$/p' $manual)
	GUEST=a MAC=52:54:00:00:00:01 LINK=listen:cable boot "$script" 1 1 2 >server &
	GUEST=b MAC=52:54:00:00:00:02 LINK=connect:cable boot "$script" 2 1 2
	wait $!
	cat server
else
	as=()
	boot "$(sed -n '/^  rnic-model --socket/,/^$/p' $manual)" 15 15 15
fi
