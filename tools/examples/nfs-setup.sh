# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# An NFS server on RDMA, as a function to source in a guest. It expects `set -e`.

# nfs_export: serves a tmpfs on port 20049 of all this node's addresses.
nfs_export() {
	modprobe --all rpcrdma nfsd
	mount -t nfsd nfsd /proc/fs/nfsd
	echo 1048576 >/proc/fs/nfsd/max_block_size
	mount --mkdir -t tmpfs export /srv/export
	exportfs -o rw,insecure,no_root_squash,fsid=0 '*:/srv/export'
	# With its record of clients, the server knows that it need not wait for any to return.
	mount --mkdir -t rpc_pipefs pipefs /run/rpc_pipefs
	nfsdcld
	rpc.mountd --no-nfs-version 3 >/dev/null 2>&1
	for _ in {1..100}; do [[ -s /var/lib/nfs/nfsdcld/main.sqlite ]] || sleep 0.1; done
	rpc.nfsd --no-nfs-version 3 --grace-time 10 --rdma=20049 4
}
