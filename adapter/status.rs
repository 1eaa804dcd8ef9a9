// SPDX-License-Identifier: GPL-2.0

//! What the adapter's statuses, and the queues' refusals, mean as error numbers.

use crate::wr::{queue::Refusal, status::Status};
use kernel::prelude::*;

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status {
            Status::INSUFFICIENT_RESOURCES | Status::NO_BUFS | Status::PBL_TOO_BIG => ENOMEM,
            Status::IN_USE | Status::PD_IN_USE | Status::QP_IN_USE | Status::STAG_IN_USE => EBUSY,
            Status::NOT_IMPLEMENTED => EOPNOTSUPP,
            Status::INSUFFICIENT_PRIVILEGES | Status::QP_NOT_PRIVILEGED => EPERM,
            Status::ADDR_IN_USE => EADDRINUSE,
            Status::ADDR_NOT_AVAIL => EADDRNOTAVAIL,
            Status::NET_DOWN => ENETDOWN,
            Status::NET_UNREACHABLE => ENETUNREACH,
            Status::HOST_UNREACHABLE => EHOSTUNREACH,
            Status::CONN_ABORTED => ECONNABORTED,
            // A request that has expired, or whose peer has gone, is no endpoint any more.
            Status::CONN_RESET | Status::INVALID_EP => ECONNRESET,
            Status::CONN_TIMEDOUT => ETIMEDOUT,
            Status::CONN_REFUSED | Status::CONN_REJECTED => ECONNREFUSED,
            Status::STACK_ERROR => EPROTO,
            Status::INVALID_RNIC | Status::ADAPTER_TIMEOUT => EIO,
            _ => EINVAL,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => ENOMEM,
            Refusal::Invalid => EINVAL,
        }
    }
}
