// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How long a QP waits for its peer, in InfiniBand's terms.

use crate::timing::{RETRY_FLOOR, RNR_FLOOR};
use smart_default::SmartDefault;
use std::time::Duration;

#[derive(Clone, Copy, Debug, SmartDefault)]
pub struct Retries {
    #[default(14)]
    pub timeout: u32,
    #[default(7)]
    pub retry_count: u32,
    #[default(7)]
    pub rnr_retry: u32,
    #[default(12)]
    pub min_rnr_timer: u32,
}

impl Retries {
    /// How long work waits for a peer. `None` is for ever.
    pub fn for_peer(&self) -> Option<Duration> {
        let total = Duration::from_nanos(4096 << self.timeout) * (self.retry_count + 1);
        (self.timeout != 0).then_some(total.max(RETRY_FLOOR))
    }

    /// How long a message waits for a receive of `responder`. `None` is for ever.
    pub fn for_receive(&self, responder: &Self) -> Option<Duration> {
        let delay = rnic_transport::rnr_delay(responder.min_rnr_timer as u8);
        match self.rnr_retry {
            0 => Some(Duration::ZERO),
            7 => None,
            tries => Some((delay * tries).max(RNR_FLOOR)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_follow_infiniband_above_the_floors() {
        let retries = |timeout, rnr_retry, min_rnr_timer| Retries {
            timeout,
            retry_count: 1,
            rnr_retry,
            min_rnr_timer,
        };
        let micros = |retries: Retries| retries.for_receive(&retries).map(|d| d.as_micros());
        assert_eq!(micros(retries(0, 1, 0)), Some(655_360));
        assert_eq!(micros(retries(0, 2, 31)), Some(983_040));
        assert_eq!(micros(retries(0, 1, 30)), Some(327_680));
        assert_eq!(micros(retries(0, 6, 12)), Some(RNR_FLOOR.as_micros()));
        assert_eq!(micros(retries(0, 0, 12)), Some(0));
        assert_eq!(micros(retries(0, 7, 12)), None);
        assert_eq!(retries(0, 0, 0).for_peer(), None);
        assert_eq!(retries(14, 0, 0).for_peer(), Some(RETRY_FLOOR));
        let long = Duration::from_nanos(8_589_934_592);
        assert_eq!(retries(20, 0, 0).for_peer(), Some(long));
    }
}
