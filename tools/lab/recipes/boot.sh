#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Makes an image of the kernel's modules, and an initramfs that mounts the guest's file systems
# and hands over to guest/init.
set -euo pipefail
kernel=/opt/rnic/kernel

mkfs.erofs --quiet modules.erofs $kernel/usr/lib/modules

mkdir -p files/{bin,dev,disk,layer,sys,changes,new,modules}
cp /usr/bin/busybox files/bin
for program in sh insmod ln mkdir mount switch_root; do ln -s busybox files/bin/$program; done
modprobe --dirname $kernel/usr --set-version "$(<$kernel/release)" --show-depends --all \
	virtio_pci virtio_blk erofs overlay 9pnet_virtio 9p |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
	while read -r module; do
		cp "$module" files/modules
		echo "/modules/${module##*/}"
	done >files/modules/order

cat >files/init <<'END'
#!/bin/sh
set -e
while read -r module; do insmod "$module"; done </modules/order
mount -t devtmpfs dev /dev
mount -t erofs -o ro /dev/vda /disk
mount -t sysfs sys /sys
lower=/disk
for drive in /sys/block/vd*; do
	read -r serial <"$drive/serial" || true
	[ "$serial" = rnic-layer ] || continue
	mount -t erofs -o ro "/dev/${drive##*/}" /layer
	lower=/layer:/disk
done
mount -t tmpfs -o mode=755,size=90% changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=$lower,upperdir=/changes/upper,workdir=/changes/work root /new
mkdir -p /new/usr/lib/modules /new/run/lab
mount -t erofs -o ro /dev/vdb /new/usr/lib/modules
mount -t 9p -o msize=512000,ro,cache=loose stage /new/opt/rnic
mount -t 9p -o msize=512000,ro,cache=loose source /new/opt/rnic/src
mount -t 9p -o msize=512000 lab /new/run/lab
mount -t proc proc /new/proc
mount --move /sys /new/sys
mount -t debugfs debug /new/sys/kernel/debug
mkdir /dev/pts /dev/shm /dev/hugepages
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs tmp /new/tmp
mount -t hugetlbfs huge /dev/hugepages
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount --move /dev /new/dev
exec switch_root /new /bin/bash /opt/rnic/src/tools/lab/guest/init
END
chmod +x files/init
(cd files && find . | cpio --quiet --create --format=newc) >initramfs
rm -r files
