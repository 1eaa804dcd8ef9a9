// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Short ways to write requests.

/// A copy of a message with some fields changed.
macro_rules! with {
    ($base:expr $(, $($field:ident).+ = $value:expr)* $(,)?) => {{
        let mut _message = std::convert::identity($base);
        $(_message.$($field).+ = $value.into();)*
        _message
    }};
}

/// A request to the open RNIC, with zeros in the fields that are not named.
macro_rules! request {
    ($host:expr, $type:ty $(, $($fields:tt)*)?) => {
        with!(<$type>::default(), rnic_handle = $host.rnic $(, $($fields)*)?)
    };
}

/// Sends such a request, and gives its reply.
macro_rules! verb {
    ($host:expr, $($request:tt)*) => {{
        let request = request!($host, $($request)*);
        $host.call(request)
    }};
}

/// Asserts that each change to a request has it refused with this status, and leaves no object.
macro_rules! refused {
    ($host:ident, $good:expr; $($status:ident $(: $($($field:ident).+ = $value:expr),+)?;)+) => {$(
        let request = with!($good $($(, $($field).+ = $value)+)?);
        let (change, before) = (stringify!($($($($field).+ = $value),+)?), $host.objects());
        assert_eq!($host.call(request).err(), Some(Status::$status), "{change}");
        assert_eq!($host.objects(), before, "{change}");
    )+};
}
