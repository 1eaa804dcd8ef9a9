// SPDX-License-Identifier: GPL-2.0

//! The standard counters in a port's `counters` folder, which the core asks for as an InfiniBand
//! performance manager would.

use super::{device::driver, Driver};
use crate::sys::c;
use core::mem::offset_of;
use kernel::prelude::*;

/// The attributes of the performance management class.
const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;
/// Data and packets are counted in 64 bits, and multicast is not counted apart.
const EXTENDED_WITHOUT_IETF: u16 = 1 << 10;

/// Totals. The standard's other counters are about a physical link, and stay zero.
pub(crate) struct PortCounters {
    pub(crate) sent_bytes: u64,
    pub(crate) received_bytes: u64,
    pub(crate) sent_packets: u64,
    pub(crate) received_packets: u64,
    pub(crate) receive_errors: u64,
}

pub(super) fn install<T: Driver>(ops: &mut c::ib_device_ops) {
    ops.process_mad = Some(process_mad::<T>);
}

fn answer(driver: &impl Driver, attribute: u16, data: &mut [u8]) -> Result {
    let mut put =
        |offset: usize, bytes: &[u8]| data[offset..][..bytes.len()].copy_from_slice(bytes);
    match attribute {
        CLASS_PORT_INFO => put(
            offset_of!(c::ib_class_port_info, capability_mask),
            &EXTENDED_WITHOUT_IETF.to_be_bytes(),
        ),
        PORT_COUNTERS => {
            let errors = u16::try_from(driver.port_counters()?.receive_errors).unwrap_or(u16::MAX);
            put(
                offset_of!(c::ib_pma_portcounters, port_rcv_errors),
                &errors.to_be_bytes(),
            );
        }
        PORT_COUNTERS_EXTENDED => {
            type Layout = c::ib_pma_portcounters_ext;
            let totals = driver.port_counters()?;
            // The unit of data is four bytes.
            for (offset, value) in [
                (offset_of!(Layout, port_xmit_data), totals.sent_bytes / 4),
                (offset_of!(Layout, port_rcv_data), totals.received_bytes / 4),
                (offset_of!(Layout, port_xmit_packets), totals.sent_packets),
                (
                    offset_of!(Layout, port_rcv_packets),
                    totals.received_packets,
                ),
            ] {
                put(offset, &value.to_be_bytes());
            }
        }
        _ => return Err(EINVAL),
    }
    Ok(())
}

unsafe extern "C" fn process_mad<T: Driver>(
    device: *mut c::ib_device,
    _: c_int,
    _: u32,
    arrival: *const c::ib_wc,
    _: *const c::ib_grh,
    request: *const c::ib_mad,
    reply: *mut c::ib_mad,
    _: *mut usize,
    _: *mut u16,
) -> c_int {
    // What has come from the network is for the core's agents. Only sysfs has no completion.
    if !arrival.is_null() {
        return c::IB_MAD_RESULT_SUCCESS as c_int;
    }
    // SAFETY: The core passes this driver's device.
    let driver = unsafe { driver::<T>(device) };
    // SAFETY: sysfs passes a request of the performance management class.
    let attribute = u16::from_be(unsafe { (*request).mad_hdr.attr_id });
    // SAFETY: It passes a zeroed reply too, which nothing else uses and which is such a datagram.
    let data = unsafe { &mut (*reply.cast::<c::ib_pma_mad>()).data };
    match answer(driver, attribute, data) {
        Ok(()) => (c::IB_MAD_RESULT_SUCCESS | c::IB_MAD_RESULT_REPLY) as c_int,
        Err(_) => c::IB_MAD_RESULT_FAILURE as c_int,
    }
}
