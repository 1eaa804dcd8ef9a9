// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every field of the interface, as `offset/size name`.
//!
//! Fields ahead of a `+` are where the AMSO1100 has them; the others are this revision's.

use rnic_wr::{
    address::{Address, Path, PrivateData},
    cmd::*,
    codes::RnicFlags,
    event::*,
    flash::ImageHeader,
    regs::{InfoBlock, QueueInfo},
    uabi::*,
    work::*,
    Header, Plain,
};
use std::{any::type_name, net::SocketAddr, ptr};
use zerocopy::IntoBytes as _;

/// Asserts that the fields lie as stated, and leave out nothing from `$start` to the type's end.
macro_rules! fields {
    ($type:ty, $start:expr, $($(+)? $offset:literal/$size:literal $($field:ident).+),*) => {{
        let _value = <$type>::default();
        let pinned: &[Field] = &[$(($offset, $size, stringify!($($field).+)),)*];
        let found: &[Field] = &[$(locate(&_value, &_value.$($field).+, stringify!($($field).+)),)*];
        compare::<$type>($start, found, pinned);
    }};
}

macro_rules! structures {
    ($($type:ty { $($fields:tt)* })*) => { $(fields!($type, 0, $($fields)*);)* };
}

/// Pins each verb's id, and its request and reply after their headers.
macro_rules! verbs {
    ($($id:literal $type:ty { $($request:tt)* } => { $($reply:tt)* })*) => {$(
        assert_eq!(<$type>::VERB.get(), $id, stringify!($type));
        fields!($type, 16, $($request)*);
        fields!(<$type as Command>::Reply, 16, $($reply)*);
        // A number in the CPU's byte order would have an alignment.
        assert_eq!(align_of::<($type, <$type as Command>::Reply)>(), 1, stringify!($type));
    )*};
}

type Field = (usize, usize, &'static str);

fn locate<T, F>(whole: &T, field: &F, name: &'static str) -> Field {
    let offset = ptr::from_ref(field).addr() - ptr::from_ref(whole).addr();
    (offset, size_of::<F>(), name)
}

fn compare<T: Plain>(start: usize, found: &[Field], pinned: &[Field]) {
    assert_eq!(found, pinned, "{}", type_name::<T>());
    let covered: usize = pinned.iter().map(|(_, size, _)| size).sum();
    assert_eq!(start + covered, size_of::<T>(), "{}", type_name::<T>());
}

#[test]
fn header_and_information_block() {
    structures! {
        Header { 0/4 wqe_count, 4/1 id, 5/1 result, 6/1 sge_count, 7/1 flags, 8/8 context }
        InfoBlock {
            0x00/8 magic, 0x08/4 version, 0x0c/4 ivn, 0x10/4 pci_window_size, 0x14/48 queues,
            0x44/8 unused_log, 0x4c/8 host_enaddr, 0x54/8 rdma_enaddr, 0x5c/24 unused_firmware,
            + 0x74/4 features
        }
        QueueInfo { 0/4 q_size, 4/4 msg_size, 8/8 unused }
    }
}

#[test]
fn adapter_verbs() {
    verbs! {
        1 RnicOpen { 16/8 user_context, 24/2 flags, 26/2 port_num } => { 16/4 rnic_handle }
        2 RnicQuery { 16/4 rnic_handle } => {
            16/8 user_context, 24/4 vendor_id, 28/4 part_number, 32/4 hw_version, 36/4 fw_ver_major,
            40/4 fw_ver_minor, 44/4 fw_ver_patch, 48/64 fw_ver_build_str, 112/4 max_qps,
            116/4 max_qp_depth, 120/4 max_srq_depth, 124/4 max_send_sgl_depth,
            128/4 max_rdma_sgl_depth, 132/4 max_cqs, 136/4 max_cq_depth,
            140/4 max_cq_event_handlers, 144/4 max_mrs, 148/4 max_pbl_depth, 152/4 max_pds,
            156/4 max_global_ird, 160/4 max_global_ord, 164/4 max_qp_ird, 168/4 max_qp_ord,
            172/4 flags, 176/4 max_mws, 180/4 pbe_range_low, 184/4 pbe_range_high, 188/4 max_srqs,
            192/4 page_size, + 196/32 serial, 228/8 clock
        }
        3 RnicSetConfig {
            16/4 rnic_handle, 20/4 option, 24/4 address, 28/4 netmask, 32/12 unused,
            + 44/20 extension.address, 64/4 extension.length
        } => {}
        4 RnicGetConfig { 16/4 rnic_handle, 20/4 option, 24/8 reply_buf, 32/4 reply_buf_len }
            => { 16/4 option, 20/4 count_len }
        5 RnicClose { 16/4 rnic_handle } => {}
        44 Term {} => {}
        50 Init {
            16/8 hint_count, 24/32 unused, 56/8 q2_host_msg_pool,
            + 64/4 ivn, 68/4 features, 72/4 vectors, 76/4 reserved, 80/256 notification_rings
        } => {}
        52 ContextCreate { + 16/4 rnic_handle, 20/4 ring_stag } => { + 16/4 context_handle }
        53 ContextDestroy { + 16/4 rnic_handle, 20/4 context_handle } => {}
        55 RnicStats { + 16/4 rnic_handle } => { + 16/384 counters }
    }
}

#[test]
fn queue_verbs() {
    verbs! {
        6 CqCreate {
            16/8 shared_ht, 24/8 user_context, 32/8 msg_pool, 40/4 rnic_handle, 44/4 msg_size,
            48/4 depth, + 52/4 ring_stag, 56/4 vector
        } => { 16/4 mq_index, 20/4 adapter_shared, 24/4 cq_handle }
        7 CqQuery { + 16/4 rnic_handle, 20/4 cq_handle } => {
            + 16/4 depth, 20/4 pending, 24/4 vector, 28/4 moderation_count, 32/4 moderation_usecs,
            36/4 failed
        }
        8 CqModify {
            16/4 rnic_handle, 20/4 cq_handle, 24/4 new_depth, 28/8 new_msg_pool,
            + 36/4 ring_stag, 40/4 moderation_count, 44/4 moderation_usecs
        } => {}
        9 CqDestroy { 16/4 rnic_handle, 20/4 cq_handle } => {}
        13 SrqCreate {
            16/8 shared_ht, 24/8 user_context, 32/4 rnic_handle, 36/4 srq_depth, 40/4 srq_limit,
            44/4 sgl_depth, 48/4 pd_id, + 52/4 ring_stag, 56/4 context_handle, 60/4 cq_handle,
            64/4 xrc_domain, 68/8 completion_context
        } => {
            16/4 srq_depth, 20/4 sgl_depth, 24/4 place.msg_size, 28/4 place.mq_index,
            32/4 place.mq_start, 36/4 srq_handle
        }
        14 SrqQuery { + 16/4 rnic_handle, 20/4 srq_handle }
            => { + 16/4 srq_depth, 20/4 sgl_depth, 24/4 srq_limit, 28/4 pending }
        15 SrqModify {
            + 16/4 rnic_handle, 20/4 srq_handle, 24/4 srq_limit, 28/4 srq_depth, 32/4 ring_stag
        } => {}
        16 SrqDestroy { 16/4 rnic_handle, 20/4 srq_handle } => {}
        17 QpCreate {
            16/8 shared_sq_ht, 24/8 shared_rq_ht, 32/8 user_context, 40/4 rnic_handle,
            44/4 sq_cq_handle, 48/4 rq_cq_handle, 52/4 sq_depth, 56/4 rq_depth, 60/4 srq_handle,
            64/4 srq_limit, 68/4 flags, 72/4 send_sgl_depth, 76/4 recv_sgl_depth,
            80/4 rdma_write_sgl_depth, 84/4 ord, 88/4 ird, 92/4 pd_id,
            + 96/8 completion_context, 104/4 ring_stag, 108/4 context_handle, 112/4 max_inline,
            116/4 qp_type, 120/4 process.pid, 124/16 process.name
        } => {
            16/4 sq_depth, 20/4 rq_depth, 24/4 send_sgl_depth, 28/4 recv_sgl_depth,
            32/4 rdma_write_sgl_depth, 36/4 ord, 40/4 ird, 44/4 sq.msg_size, 48/4 sq.mq_index,
            52/4 sq.mq_start, 56/4 rq.msg_size, 60/4 rq.mq_index, 64/4 rq.mq_start, 68/4 qp_handle
        }
        18 QpQuery { 16/4 rnic_handle, 20/4 qp_handle } => {
            16/8 user_context, 24/4 rnic_handle, 28/4 sq_depth, 32/4 rq_depth, 36/4 send_sgl_depth,
            40/4 rdma_write_sgl_depth, 44/4 recv_sgl_depth, 48/4 ord, 52/4 ird, 56/2 qp_state,
            58/2 flags, 60/4 qp_id, 64/4 local_addr, 68/4 remote_addr, 72/2 local_port,
            74/2 remote_port, 76/4 terminate_msg_length, 80/72 data, + 152/48 extension
        }
        19 QpModify {
            16/8 stream_msg, 24/4 stream_msg_length, 28/4 rnic_handle, 32/4 qp_handle,
            36/4 next_qp_state, 40/4 ord, 44/4 ird, 48/4 sq_depth, 52/4 rq_depth,
            56/4 llp_ep_handle,
            + 60/4 flags, 64/4 timeout, 68/4 retry_count, 72/4 rnr_retry, 76/4 min_rnr_timer
        } => {
            16/4 ord, 20/4 ird, 24/4 sq_depth, 28/4 rq_depth, 32/4 sq.msg_size, 36/4 sq.mq_index,
            40/4 sq.mq_start, 44/4 rq.msg_size, 48/4 rq.mq_index, 52/4 rq.mq_start, + 56/4 qp_state
        }
        20 QpDestroy { 16/4 rnic_handle, 20/4 qp_handle } => {}
    }
}

#[test]
fn memory_verbs() {
    verbs! {
        11 PdAlloc { 16/4 rnic_handle, 20/4 pd_id } => {}
        12 PdDealloc { 16/4 rnic_handle, 20/4 pd_id } => {}
        21 NsmrStagAlloc { 16/4 rnic_handle, 20/4 pbl_depth, 24/4 pd_id, 28/4 flags }
            => { 16/4 pbl_depth, 20/4 stag_index }
        22 NsmrRegister {
            16/8 va, 24/4 rnic_handle, 28/2 flags, 30/1 stag_key, 31/1 pad, 32/4 pd_id,
            36/4 pages.pbl_depth, 40/4 pages.pbe_size, 44/4 pages.fbo, 48/4 pages.length,
            52/4 pages.addrs_length, 56/128 paddrs, + 184/4 extension.length_high
        } => { 16/4 pbl_depth, 20/4 stag_index }
        23 NsmrPbl {
            16/4 rnic_handle, 20/4 flags, 24/4 stag_index, 28/4 addrs_length, 32/992 paddrs
        } => {}
        24 StagDealloc { 16/4 rnic_handle, 20/4 stag_index } => {}
        25 NsmrReregister {
            16/8 va, 24/4 rnic_handle, 28/2 flags, 30/1 stag_key, 31/1 pad, 32/4 stag_index,
            36/4 pd_id, 40/4 pages.pbl_depth, 44/4 pages.pbe_size, 48/4 pages.fbo,
            52/4 pages.length, 56/4 pages.addrs_length, 60/4 pad1, 64/128 paddrs,
            + 192/4 extension.length_high
        } => { 16/4 pbl_depth, 20/4 stag_index }
        26 SmrRegister {
            16/8 va, 24/4 rnic_handle, 28/2 flags, 30/1 stag_key, 31/1 pad, 32/4 stag_index,
            36/4 pd_id
        } => { 16/4 stag_index }
        27 MrQuery { 16/4 rnic_handle, 20/4 stag_index } => {
            16/1 stag_key, 17/3 pad, 20/4 pd_id, 24/4 flags, 28/4 pbl_depth, + 32/8 va, 40/8 length
        }
        28 MwAlloc { 16/4 rnic_handle, 20/4 pd_id, + 24/4 flags } => { 16/4 stag_index }
        29 MwQuery { 16/4 rnic_handle, 20/4 stag_index } => {
            16/1 stag_key, 17/3 pad, 20/4 pd_id, 24/4 flags, + 28/4 region, 32/8 va, 40/8 length
        }
    }
}

#[test]
fn paging_verbs() {
    verbs! {
        64 OdpRegister {
            + 16/8 va, 24/4 rnic_handle, 28/2 flags, 30/1 stag_key, 31/1 pad, 32/4 pd_id, 36/4 fbo,
            40/8 length, 48/8 user_context
        } => { + 16/4 stag_index }
        65 PagesMap { + 16/4 rnic_handle, 20/4 stag_index, 24/8 block, 32/512 entries } => {}
        66 PagesUnmap { + 16/4 rnic_handle, 20/4 stag_index, 24/8 first_page, 32/8 pages } => {}
        67 PageFaultResume { + 16/4 rnic_handle, 20/4 stag_index, 24/4 failed } => {}
    }
}

#[test]
fn connection_verbs() {
    verbs! {
        10 QpConnect {
            16/4 rnic_handle, 20/4 qp_handle, 24/4 remote_addr, 28/2 remote_port, 30/2 pad,
            32/4 private_data.length, 36/256 private_data.bytes,
            + 292/48 extension.connection, 340/4 extension.tos
        } => {}
        30 EpCreate { + 16/8 user_context, 24/4 rnic_handle } => { + 16/4 ep_handle }
        31 EpGetOpt { + 16/4 rnic_handle, 20/4 ep_handle, 24/4 option } => { + 16/4 value }
        32 EpSetOpt { + 16/4 rnic_handle, 20/4 ep_handle, 24/4 option, 28/4 value } => {}
        33 EpDestroy { + 16/4 rnic_handle, 20/4 ep_handle } => {}
        34 EpBind { + 16/4 rnic_handle, 20/4 ep_handle, 24/20 local } => {}
        35 EpConnect {
            + 16/4 rnic_handle, 20/4 ep_handle, 24/4 qp_handle, 28/20 remote, 48/260 private_data
        } => {}
        36 EpListen { + 16/4 rnic_handle, 20/4 ep_handle, 24/4 backlog } => {}
        37 EpShutdown { + 16/4 rnic_handle, 20/4 ep_handle } => {}
        38 EpListenCreate {
            16/8 user_context, 24/4 rnic_handle, 28/4 local_addr, 32/2 local_port, 34/2 pad,
            36/4 backlog, + 40/20 local, 60/4 tos, 64/4 v6_only
        } => { 16/4 ep_handle, 20/2 local_port, 22/2 pad }
        39 EpListenDestroy { 16/4 rnic_handle, 20/4 ep_handle } => {}
        40 EpQuery { 16/4 rnic_handle, 20/4 ep_handle } => {
            16/4 rnic_handle, 20/4 local_addr, 24/4 remote_addr, 28/2 local_port, 30/2 remote_port,
            + 32/20 local, 52/20 remote
        }
        41 CrAccept {
            16/4 rnic_handle, 20/4 qp_handle, 24/4 ep_handle, 28/4 private_data.length,
            32/256 private_data.bytes, + 288/4 extension.ird, 292/4 extension.ord
        } => { + 16/4 depths.ird, 20/4 depths.ord }
        42 CrReject { 16/4 rnic_handle, 20/4 ep_handle, + 24/260 private_data } => {}
        54 QpPair { + 16/4 rnic_handle, 20/4 qp_handle, 24/4 remote_qp, 28/20 local, 48/20 remote }
            => {}
    }
    structures! {
        Prefix { + 0/20 address, 20/4 length }
        Address { + 0/2 family, 2/2 port, 4/16 ip }
        Connection { + 0/20 local, 20/20 remote, 40/4 ird, 44/4 ord }
    }
}

#[test]
fn service_verbs() {
    verbs! {
        43 Console { 16/8 reply_buf, 24/4 reply_buf_len, 28/128 command }
            => { 16/4 flags, + 20/4 length }
        45 FlashInit { 16/4 rnic_handle } => { 16/4 adapter_flash_buf_offset, 20/4 adapter_flash_len }
        46 Flash { 16/4 rnic_handle, 20/4 len } => { 16/4 status }
        47 BufAlloc { 16/4 rnic_handle, 20/4 size } => { 16/4 offset, 20/4 size }
        48 BufFree { 16/4 rnic_handle, 20/4 offset, 24/4 size } => {}
        49 FlashWrite { 16/4 rnic_handle, 20/4 offset, 24/4 size, 28/4 kind, 32/4 flags }
            => { 16/4 status }
    }
    structures! {
        ImageHeader { + 0/4 magic, 4/4 version, 8/4 kind, 12/4 length, 16/4 checksum }
    }
}

#[test]
fn events() {
    structures! {
        Event { 0/16 header, 16/8 user_context, 24/4 resource_type, 28/4 resource, 32/4 qp_state }
        PageFault { 0/36 event, + 36/4 write, 40/8 first_page, 48/4 pages, 52/4 reserved }
        ConnectResults {
            0/36 event, 36/4 laddr, 40/4 raddr, 44/2 lport, 46/2 rport, 48/4 private_data.length,
            52/256 private_data.bytes, + 308/48 extension
        }
        ConnectionRequest {
            0/36 event, 36/4 cr_handle, 40/4 laddr, 44/4 raddr, 48/2 lport, 50/2 rport,
            52/4 private_data.length, 56/256 private_data.bytes, + 312/48 extension
        }
    }
}

#[test]
fn work_requests_and_completions() {
    structures! {
        Sge { 0/4 stag, 4/4 length, 8/8 address }
        SendRequest {
            0/16 header, + 16/4 length, 20/4 stag, 24/8 address, 32/8 operand, 40/8 argument,
            48/4 immediate, 52/4 region, 56/2 access, 58/1 page_shift, 59/1 reserved,
            60/4 page_count
        }
        Cqe {
            0/16 header, 16/8 qp_user_context, 24/4 qp_state, 28/4 handle, 32/4 bytes_rcvd,
            36/4 stag, + 40/8 timestamp, 48/4 immediate, 52/4 received, 56/4 source_qp, 60/2 vlan,
            62/2 reserved
        }
    }
}

#[test]
fn user_abi() {
    structures! {
        UserRing { + 0/8 address, 8/8 length }
        ContextResponse { + 0/8 doorbell_offset, 8/4 features, 12/4 reserved }
        DeviceResponse { + 0/8 clock }
        CreateQp { + 0/16 ring, 16/8 completion_context }
        SrqResponse { + 0/4 handle, 4/4 reserved }
    }
}

#[test]
fn the_user_abi_is_in_the_cpus_byte_order() {
    let ring = UserRing {
        address: 1,
        length: 2,
    };
    let create = CreateQp {
        ring,
        completion_context: 3,
    };
    assert_eq!(create.as_bytes(), [1u64, 2, 3].as_bytes());
    let context = ContextResponse {
        doorbell_offset: 4,
        features: 6,
        reserved: 0,
    };
    assert_eq!(
        context.as_bytes(),
        [4u64.as_bytes(), [6u32, 0].as_bytes()].concat()
    );
    let srq = SrqResponse {
        handle: 5,
        reserved: 0,
    };
    assert_eq!(srq.as_bytes(), [5u32, 0].as_bytes());
}

#[test]
fn ring_entries_have_no_number_in_the_cpus_byte_order() {
    // It would have an alignment.
    type Entries = (Sge, SendRequest, Cqe, ConnectResults, ConnectionRequest);
    assert_eq!(align_of::<Entries>(), 1);
}

#[test]
fn numbers_and_flags_are_big_endian() {
    let open = RnicOpen {
        user_context: 0x0102_0304_0506_0708.into(),
        flags: RnicFlags::PRIV_MODE,
        port_num: 0x090a.into(),
        ..Default::default()
    };
    assert_eq!(
        open.as_bytes()[16..],
        [1, 2, 3, 4, 5, 6, 7, 8, 0, 0x80, 9, 10]
    );
}

#[test]
fn addresses_are_in_network_order() {
    let v4: SocketAddr = "192.0.2.1:258".parse().unwrap();
    let v6: SocketAddr = "[2001:db8::9]:258".parse().unwrap();
    let (a4, a6) = (Address::from(v4), Address::from(v6));
    assert_eq!(a4.as_bytes()[..9], [0, 4, 1, 2, 192, 0, 2, 1, 0]);
    assert_eq!(a6.as_bytes()[..8], [0, 6, 1, 2, 0x20, 0x01, 0x0d, 0xb8]);
    assert_eq!((a4.get(), a6.get()), (Some(v4), Some(v6)));
    assert_eq!((a4.ipv4(), a6.ipv4()), ([192, 0, 2, 1], [0; 4]));

    let none = Address::default();
    assert_eq!(none.get(), None);
    assert_eq!(none.or_ipv4([192, 0, 2, 1], 258.into()), v4);
    assert_eq!(a6.or_ipv4([192, 0, 2, 1], 258.into()), v6);
}

#[test]
fn private_data_holds_255_bytes() {
    let mut data = PrivateData::new(&[7; 255]).unwrap();
    assert_eq!(data.get(), Some(&[7; 255][..]));
    assert_eq!(PrivateData::new(&[7; 256]), None);
    for length in [256, u32::MAX] {
        data.length.set(length);
        assert_eq!(data.get(), None);
    }
}

#[test]
fn roce() {
    structures! {
        Path {
            + 0/16 gid, 16/6 mac, 22/1 gid_index, 23/1 hop_limit, 24/4 flow_label,
            28/1 traffic_class, 29/1 sl, 30/2 reserved
        }
        AhResponse { + 0/32 path }
        QpAttributes {
            + 0/4 state, 4/4 flags, 8/4 qkey, 12/32 path, 44/4 path_mtu, 48/4 dest_qp, 52/4 rq_psn,
            56/4 sq_psn, 60/4 ird, 64/4 ord, 68/1 timeout, 69/1 retry_count, 70/1 rnr_retry,
            71/1 min_rnr_timer
        }
    }
    verbs! {
        56 PortModify { + 16/4 rnic_handle, 20/4 mtu } => {}
        57 GidAdd { + 16/4 rnic_handle, 20/4 index, 24/16 gid, 40/6 mac, 46/2 vlan } => {}
        58 GidDelete { + 16/4 rnic_handle, 20/4 index } => {}
        59 QpSetAttributes { + 16/4 rnic_handle, 20/4 qp_handle, 24/4 mask, 28/72 attributes } => {}
        60 QpGetAttributes { + 16/4 rnic_handle, 20/4 qp_handle } => {
            + 16/72 attributes, 88/4 draining
        }
        61 McastAttach { + 16/4 rnic_handle, 20/4 qp_handle, 24/16 group } => {}
        62 McastDetach { + 16/4 rnic_handle, 20/4 qp_handle, 24/16 group } => {}
        63 QpReport {
            + 16/4 rnic_handle, 20/4 qp_handle, 24/4 given, 28/4 refused, 32/4 from, 36/4 to,
            40/4 path_mtu, 44/4 rq_psn, 48/4 sq_psn
        } => {}
    }
}

#[test]
fn a_datagram_has_its_destination_in_the_fields_that_a_send_leaves() {
    let to = Destination {
        path: Path {
            gid: *b"0123456789abcdef",
            mac: *b"MACmac",
            gid_index: 7,
            hop_limit: 64,
            flow_label: 0x1_2345.into(),
            traffic_class: 0xab,
            sl: 5,
            reserved: [0; 2],
        },
        qp: 0x01_0203,
        qkey: 0x1112_1314,
    };
    let mut request = SendRequest::default();
    request.set_destination(&to);
    let pinned = b"\0\x01\x02\x030123456789abcdefMACmac\x07\x40\
        \0\0\0\0\x11\x12\x13\x14\0\0\0\0\x5a\xb1\x23\x45";
    assert_eq!(&request.as_bytes()[20..], pinned);
    assert_eq!(request.destination(), to);
}
