#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# usage: plain-qemu.sh cable|hosts [BIN]
#
# Runs the manual's commands for two RoCE guests on a cable, as an ordinary user, or for iWARP guests
# on two hosts. They have nothing of rnic but the packages in the working folder, and the model in
# BIN if that is given. For `rnic-lab exec`, where there is no route out.
set -euo pipefail
mode=$1
kernel=/opt/rnic/kernel
release=$(<$kernel/release)
guest=/tmp/guest

if (($# == 2)); then
	install -D --target-directory=/tmp/host/usr/bin "$2"/*
else
	dpkg-deb --extract rnic-model_*.deb /tmp/host
fi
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
if [ "$mode" = hosts ]; then
	NETDEV=eth0 GUEST=$own sh -e /network
else
	ip link set eth0 up
	ip address add "$own/24" dev eth0
fi
if [ "$own" = 192.0.2.1 ]; then
	[ "$mode" = hosts ] || nc -l -p 7 </dev/null &
	until rping -s -a "$own" -C 3 -V; do sleep 1; done
	wait
else
	until rping -c -a 192.0.2.1 -C 3 -V -v; do sleep 1; done
	[ "$mode" = hosts ] || echo "plain TCP from $own" | nc 192.0.2.1 7
fi
poweroff -f
END
chmod +x init
named() { sed -n "/:name: $1/,/^[^ ]/s/^   ip/ip/p" /opt/rnic/src/Documentation/networking.rst; }
named in-each-guest >network
find . | cpio --quiet --create --format=newc >/tmp/initramfs

manual=/opt/rnic/src/Documentation/model.rst

# boot SCRIPT NUMBER
boot() {
	timeout 240 "${as[@]}" sh -ec "$1" - -kernel $kernel/vmlinux -initrd /tmp/initramfs -nographic -no-reboot \
		-append "console=ttyS0 quiet panic=-1 no_timer_check own=192.0.2.$2 mode=$mode" </dev/null
}

install --directory --mode 777 /tmp/sockets
cd /tmp/sockets
if [[ $mode == cable ]]; then
	as=(setpriv --reuid user --regid user --clear-groups)
	script=$(sed -n '/^   rnic-model --protocol roce/,/^$/p' $manual)
	GUEST=a MAC=52:54:00:00:00:01 LINK=listen:cable boot "$script" 1 >server &
	GUEST=b MAC=52:54:00:00:00:02 LINK=connect:cable boot "$script" 2
	wait $!
	cat server
else
	script=$(sed -n '/^  rnic-model --socket/,/^$/{s|rnic-model|& --net 192.0.2.0/24|;p}' $manual)
	ip netns add 1
	ip netns add 2
	ip link add cable netns 1 type veth peer cable netns 2
	guests=()
	for host in 1 2; do
		as=(ip netns exec "$host" env -C "$(mktemp -d)")
		ip -netns $host -batch - <<<$'link set lo up\nlink set cable up\n'"address add 198.51.100.$host/24 dev cable"
		"${as[@]}" GUEST=192.0.2.$host OTHER_GUEST=192.0.2.$((3 - host)) OTHER_HOST=198.51.100.$((3 - host)) \
			sh -ec "$(named on-each-host)"
		boot "$script" $host >log.$host &
		guests+=($!)
	done
	wait "${guests[0]}"
	wait "${guests[1]}"
	cat log.{1,2}
fi
