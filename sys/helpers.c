// SPDX-License-Identifier: GPL-2.0

/* What Rust cannot reach by itself: inline functions and macros. Also the input to bindgen. */

#include <linux/fdtable.h>
#include <linux/hmm.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <linux/inetdevice.h>
#include <linux/memremap.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/signal.h>
#include <linux/suspend.h>
#include <net/addrconf.h>
#include <net/netlink.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/iw_cm.h>
#include <rdma/restrack.h>
#include <rdma/uverbs_ioctl.h>

void rnic_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

/* Each use of the macro is one class to lockdep, and work of the other class destroys these queues. */
void rnic_init_own_queue_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

struct workqueue_struct *rnic_alloc_unbound_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND, 0, name);
}

const struct cpumask *rnic_cpumask_spread(unsigned int n)
{
	return cpumask_of(cpumask_local_spread(n, NUMA_NO_NODE));
}

/*
 * cma_release_dev() lets unregistration go on before it puts its GID entry, which queues work that
 * uses the device. It does not sleep in between, so a tasks grace period outlasts it.
 */
void rnic_await_gid_releases(void)
{
	synchronize_rcu_tasks();
	flush_workqueue(ib_wq);
}

int rnic_register_pm_notifier(struct notifier_block *block)
{
	return register_pm_notifier(block);
}

int rnic_unregister_pm_notifier(struct notifier_block *block)
{
	return unregister_pm_notifier(block);
}

int rnic_iterate_current_fds(int (*visit)(const void *, struct file *, unsigned int),
			     const void *data)
{
	return iterate_fd(current->files, 0, visit, data);
}

void *rnic_chrdev_private_data(const struct file *file)
{
	return S_ISCHR(file_inode(file)->i_mode) ? READ_ONCE(file->private_data) : NULL;
}

pgprot_t rnic_vma_noncached(const struct vm_area_struct *vma)
{
	return pgprot_noncached(vma->vm_page_prot);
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

int rnic_netdev_index(const struct net_device *dev)
{
	return dev->ifindex;
}

enum ib_mtu rnic_netdev_roce_mtu(const struct net_device *dev)
{
	return iboe_get_mtu(READ_ONCE(dev->mtu));
}

bool rnic_netif_working(const struct net_device *dev)
{
	return netif_running(dev) && netif_carrier_ok(dev);
}

bool rnic_dev_in_init_net(const struct net_device *dev)
{
	return net_eq(dev_net(dev), &init_net);
}

bool rnic_is_vlan_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

struct list_head *rnic_netdev_uppers(struct net_device *dev)
{
	return &dev->adj_list.upper;
}

struct net_device *rnic_netdev_bridge_rcu(struct net_device *dev)
{
	return netif_is_bridge_port(dev) ? netdev_master_upper_dev_get_rcu(dev) : NULL;
}

struct in_device *rnic_in_dev_get_rcu(const struct net_device *dev)
{
	return __in_dev_get_rcu(dev);
}

const struct in_ifaddr *rnic_next_ifaddr_rcu(struct in_device *dev, const struct in_ifaddr *last)
{
	return last ? rcu_dereference(last->ifa_next) : rcu_dereference(dev->ifa_list);
}

struct inet6_ifaddr *rnic_next_ifaddr6_rcu(struct inet6_dev *dev, struct inet6_ifaddr *last)
{
	return list_next_or_null_rcu(&dev->addr_list, last ? &last->if_list : &dev->addr_list,
				     struct inet6_ifaddr, if_list);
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

void *rnic_udata_file(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->ufile;
}

struct ib_udata *rnic_bundle_udata(struct uverbs_attr_bundle *bundle)
{
	return bundle ? &bundle->driver_udata : NULL;
}

int rnic_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

int rnic_is_udata_in_empty(struct ib_udata *udata)
{
	return ib_is_udata_in_empty(udata);
}

size_t rnic_umem_copy_to(struct ib_umem *umem, size_t offset, const void *from, size_t length)
{
	return sg_pcopy_from_buffer(umem->sgt_append.sgt.sgl, umem->sgt_append.sgt.orig_nents,
				    from, length, offset + ib_umem_offset(umem));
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

void rnic_current_process_name(char (*name)[TASK_COMM_LEN])
{
	get_task_comm(*name, current->group_leader);
}

bool rnic_current_is_killed(void)
{
	return fatal_signal_pending(current);
}

int rnic_new_dm_handle(struct uverbs_attr_bundle *bundle)
{
	return uverbs_attr_get_uobject(bundle, UVERBS_ATTR_ALLOC_DM_HANDLE)->id;
}

int rnic_dma_map(struct device *dev, phys_addr_t start, size_t size, bool writable,
		 dma_addr_t *address)
{
	*address = dma_map_phys(dev, start, size, writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE,
				DMA_ATTR_REQUIRE_COHERENT);
	return dma_mapping_error(dev, *address);
}

void rnic_dma_unmap(struct device *dev, dma_addr_t address, size_t size, bool writable)
{
	dma_unmap_phys(dev, address, size, writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE,
		       DMA_ATTR_REQUIRE_COHERENT);
}

void *rnic_alloc_zeroed_pages(size_t size)
{
	return alloc_pages_exact(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
}

phys_addr_t rnic_virt_to_phys(void *address)
{
	return virt_to_phys(address);
}

pgprot_t rnic_vma_protection(const struct vm_area_struct *vma)
{
	return vma->vm_page_prot;
}

/* Without this option the calls do not exist. No notifier can be inserted, so none is reached. */
#ifdef CONFIG_INFINIBAND_ON_DEMAND_PAGING
#define if_paging(call) (call)
#else
#define if_paging(call) (-EOPNOTSUPP)
#endif

int rnic_interval_insert(struct mmu_interval_notifier *notifier, unsigned long start,
			 unsigned long length, const struct mmu_interval_notifier_ops *ops)
{
	return if_paging(mmu_interval_notifier_insert(notifier, current->mm, start, length, ops));
}

void rnic_interval_remove(struct mmu_interval_notifier *notifier)
{
	(void)if_paging(mmu_interval_notifier_remove(notifier));
}

void rnic_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	(void)if_paging(mmu_interval_set_seq(notifier, seq));
}

bool rnic_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return if_paging(mmu_interval_read_retry(notifier, seq));
}

bool rnic_range_blockable(const struct mmu_notifier_range *range)
{
	return if_paging(mmu_notifier_range_blockable(range));
}

int rnic_hmm_range_fault(struct hmm_range *range)
{
	return if_paging(hmm_range_fault_unlocked_timeout(range,
				msecs_to_jiffies(HMM_RANGE_DEFAULT_TIMEOUT)));
}

struct page *rnic_hmm_pfn_to_page(unsigned long pfn)
{
	return hmm_pfn_to_page(pfn);
}

phys_addr_t rnic_page_to_phys(struct page *page)
{
	return page_to_phys(page);
}

bool rnic_is_pci_p2pdma_page(const struct page *page)
{
	return is_pci_p2pdma_page(page);
}
