// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Declarations of layouts, codes and flags.

/// Declares structures that have no padding and whose default is all zeros.
macro_rules! layouts {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy_derive::FromBytes, zerocopy_derive::IntoBytes)]
        #[derive(zerocopy_derive::Immutable)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }
    )*};
}

/// Declares a big-endian number with named values. It holds unnamed ones too, as the other side
/// may send anything.
macro_rules! number {
    ($(#[$meta:meta])* $name:ident($int:ty) { $($(#[$doc:meta])* $item:ident = $value:expr,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy_derive::FromBytes, zerocopy_derive::IntoBytes)]
        #[derive(zerocopy_derive::Immutable)]
        #[repr(transparent)]
        pub struct $name([u8; core::mem::size_of::<$int>()]);

        impl $name {
            $($(#[$doc])* pub const $item: Self = Self::new($value);)*

            /// Every named value.
            pub const NAMED: &'static [(Self, &'static str)] =
                &[$((Self::$item, stringify!($item)),)*];

            #[inline]
            pub const fn new(value: $int) -> Self {
                Self(value.to_be_bytes())
            }

            #[inline]
            pub const fn get(self) -> $int {
                <$int>::from_be_bytes(self.0)
            }
        }
    };
}

/// Declares enumerations.
macro_rules! codes {
    ($($(#[$meta:meta])* pub struct $name:ident($int:ty) { $($items:tt)* })*) => {$(
        number!($(#[$meta])* $name($int) { $($items)* });

        impl $name {
            pub fn name(self) -> Option<&'static str> {
                Self::NAMED.iter().find(|(code, _)| *code == self).map(|(_, name)| *name)
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.get()),
                }
            }
        }
    )*};
}

/// Declares sets of flags.
macro_rules! flags {
    ($($(#[$meta:meta])* pub struct $name:ident($int:ty) { $($items:tt)* })*) => {$(
        number!($(#[$meta])* $name($int) { $($items)* });

        impl $name {
            pub const NONE: Self = Self::new(0);

            #[inline]
            pub const fn contains(self, other: Self) -> bool {
                self.get() & other.get() == other.get()
            }

            #[inline]
            pub const fn intersects(self, other: Self) -> bool {
                self.get() & other.get() != 0
            }

            #[inline]
            pub const fn union(self, other: Self) -> Self {
                Self::new(self.get() | other.get())
            }

            #[inline]
            pub const fn without(self, other: Self) -> Self {
                Self::new(self.get() & !other.get())
            }

            /// The names of those that are set.
            pub fn names(self) -> impl Iterator<Item = &'static str> {
                let set = Self::NAMED.iter().filter(move |(flag, _)| self.contains(*flag));
                set.map(|(_, name)| *name)
            }

            /// These flags if `condition` holds, else none.
            #[inline]
            pub const fn when(self, condition: bool) -> Self {
                if condition { self } else { Self::NONE }
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                self.union(other)
            }
        }

        impl core::ops::BitOrAssign for $name {
            #[inline]
            fn bitor_assign(&mut self, other: Self) {
                *self = self.union(other);
            }
        }

        impl core::ops::BitAnd for $name {
            type Output = Self;

            #[inline]
            fn bitand(self, other: Self) -> Self {
                Self::new(self.get() & other.get())
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{:#x}", self.get())
            }
        }
    )*};
}

/// Ties each request layout to its verb and its reply layout.
macro_rules! commands {
    ($($verb:ident: $request:ident -> $reply:ident,)*) => {$(
        impl super::Command for $request {
            const VERB: super::Verb = super::Verb::$verb;
            type Reply = $reply;
        }

        const _: () = assert!(core::mem::size_of::<$request>() <= super::REQUESTS.slot_size());
        const _: () = assert!(core::mem::size_of::<$reply>() <= super::REPLIES.slot_size());
    )*};
}
