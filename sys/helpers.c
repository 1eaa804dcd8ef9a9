// SPDX-License-Identifier: GPL-2.0

/* What Rust cannot reach by itself: inline functions and macros. Also the input to bindgen. */

#include <linux/if_arp.h>
#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <net/netlink.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/iw_cm.h>
#include <rdma/restrack.h>
#include <rdma/uverbs_ioctl.h>

void rnic_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

const struct cpumask *rnic_cpumask_of(unsigned int cpu)
{
	return cpumask_of(cpu);
}

pgprot_t rnic_pgprot_noncached(pgprot_t prot)
{
	return pgprot_noncached(prot);
}

void rnic_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rnic_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

const char *rnic_netdev_name(const struct net_device *dev)
{
	return netdev_name(dev);
}

bool rnic_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

bool rnic_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

struct in_device *rnic_in_dev_get_rcu(const struct net_device *dev)
{
	return __in_dev_get_rcu(dev);
}

struct inet6_dev *rnic_in6_dev_get_rcu(const struct net_device *dev)
{
	return __in6_dev_get(dev);
}

struct nlattr *rnic_nla_nest_start(struct sk_buff *skb, int type)
{
	return nla_nest_start_noflag(skb, type);
}

void rnic_nla_nest_end(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_end(skb, start);
}

void rnic_nla_nest_cancel(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_cancel(skb, start);
}

struct ib_ucontext *rnic_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

struct ib_udata *rnic_bundle_udata(struct uverbs_attr_bundle *bundle)
{
	return &bundle->driver_udata;
}

int rnic_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct ib_umem *rnic_umem_get(struct ib_device *device, u64 addr, size_t size, int access)
{
	return ib_umem_get_va(device, addr, size, access);
}

void rnic_umem_iter_start(struct ib_block_iter *iter, struct ib_umem *umem, unsigned long size)
{
	__rdma_umem_block_iter_start(iter, umem, size);
}

bool rnic_umem_iter_next(struct ib_block_iter *iter)
{
	return __rdma_umem_block_iter_next(iter);
}

dma_addr_t rnic_umem_iter_address(struct ib_block_iter *iter)
{
	return rdma_block_iter_dma_address(iter);
}
