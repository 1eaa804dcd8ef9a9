// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Objects by handle.

use crate::{QpId, Result};
use rnic_wr::status::Status;
use rustc_hash::FxHashMap;
use smart_default::SmartDefault;
use std::{
    collections::VecDeque,
    hash::{BuildHasher as _, RandomState},
    ops::{Deref, DerefMut, Range},
    sync::Arc,
};

/// What has a place in a [`Table`].
pub trait Object {
    const HANDLES: Range<u32>;
    /// So many of the lowest are given only to those who ask for them.
    const RESERVED: usize = 0;
    /// The status for a handle that names none.
    const INVALID: Status;

    fn users(&self) -> usize {
        0
    }
}

/// Objects with small handles. A freed one is used again at once, the oldest first.
pub struct Table<T> {
    slots: Vec<Option<T>>,
    free: VecDeque<u32>,
}

impl<T: Object> Default for Table<T> {
    fn default() -> Self {
        Self {
            slots: (0..T::RESERVED).map(|_| None).collect(),
            free: VecDeque::new(),
        }
    }
}

impl<T: Object> Table<T> {
    pub fn len(&self) -> usize {
        let unused = self.slots[..T::RESERVED].iter().filter(|own| own.is_none());
        self.slots.len() - self.free.len() - unused.count()
    }

    /// As [`insert`](Self::insert), with a reserved handle.
    pub fn insert_at(&mut self, handle: u32, make: impl FnOnce(u32) -> T) -> Result<u32> {
        let slot = self.slots[..T::RESERVED].get_mut(Self::slot(handle));
        *slot.filter(|own| own.is_none()).ok_or(Status::IN_USE)? = Some(make(handle));
        Ok(handle)
    }

    /// Has the next [`insert`](Self::insert) use a handle that is new, if any is.
    pub fn grow(&mut self) {
        if let Some(handle) = T::HANDLES.clone().nth(self.slots.len()) {
            self.free.push_front(handle);
            self.slots.push(None);
        }
    }

    /// Adds what `make` makes of its handle, and returns that handle.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Result<u32> {
        if self.free.is_empty() {
            self.grow();
        }
        let handle = (self.free.pop_front()).ok_or(Status::INSUFFICIENT_RESOURCES)?;
        self.slots[Self::slot(handle)] = Some(make(handle));
        Ok(handle)
    }

    #[inline]
    fn slot(handle: u32) -> usize {
        handle.wrapping_sub(T::HANDLES.start) as usize
    }

    #[inline]
    pub fn get(&mut self, handle: u32) -> Result<&mut T> {
        let slot = self.slots.get_mut(Self::slot(handle));
        slot.and_then(Option::as_mut).ok_or(T::INVALID)
    }

    /// Fails if the object has users.
    pub fn remove(&mut self, handle: u32) -> Result<T> {
        if self.get(handle)?.users() > 0 {
            return Err(Status::IN_USE);
        }
        if Self::slot(handle) >= T::RESERVED {
            self.free.push_back(handle);
        }
        self.slots[Self::slot(handle)].take().ok_or(T::INVALID)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let slots = T::HANDLES.zip(&self.slots);
        slots.filter_map(|(handle, slot)| Some((handle, slot.as_ref()?)))
    }
}

/// Objects with handles of 24 bits, which are a counter sent through a secret permutation. So
/// nobody can tell one from those that they know, and a freed one stays invalid for long.
#[derive(SmartDefault)]
pub struct SparseTable<T> {
    pub objects: FxHashMap<u32, T>,
    secret: RandomState,
    counter: u32,
}

impl<T> SparseTable<T> {
    /// As [`Table::insert`]. The caller keeps the table far from full.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> u32 {
        loop {
            self.counter = (self.counter + 1) % (1 << 24);
            // A Feistel network on halves of 12 bits.
            let handle = (0..4u8).fold(self.counter, |value, round| {
                let (high, low) = (value >> 12, value & 0xfff);
                (low << 12) | ((high ^ self.secret.hash_one((round, low)) as u32) & 0xfff)
            });
            if handle != 0 && !self.objects.contains_key(&handle) {
                self.objects.insert(handle, make(handle));
                return handle;
            }
        }
    }

    #[inline]
    pub fn get(&self, handle: u32) -> Option<&T> {
        self.objects.get(&handle)
    }

    pub fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        self.objects.get_mut(&handle)
    }
}

/// Counts the users of an object, each of which holds a clone.
#[derive(Clone, Debug, Default)]
pub struct Users(Arc<()>);

impl Users {
    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// An `Option` whose room is allocated when it is first changed, and then kept. Many QPs never need it.
#[derive(SmartDefault)]
pub struct Spare<T>(Option<Box<Option<T>>>);

impl<T> Spare<T> {
    #[inline]
    pub fn take(&mut self) -> Option<T> {
        self.0.as_mut()?.take()
    }
}

impl<T> Deref for Spare<T> {
    type Target = Option<T>;

    #[inline]
    fn deref(&self) -> &Option<T> {
        self.0.as_deref().unwrap_or(&None)
    }
}

impl<T> DerefMut for Spare<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Option<T> {
        self.0.get_or_insert_default()
    }
}

/// Something about each QP, kept beside it.
#[derive(Default)]
pub struct PerQp<T>(Vec<T>);

impl<T: Default> PerQp<T> {
    /// `id` must be that of a QP.
    #[inline]
    pub fn of(&mut self, id: QpId) -> &mut T {
        if id as usize >= self.0.len() {
            self.0.resize_with(id as usize + 1, T::default);
        }
        &mut self.0[id as usize]
    }

    pub fn get(&self, id: QpId) -> Option<&T> {
        self.0.get(id as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QpId, &T)> {
        (0..).zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (QpId, &mut T)> {
        (0..).zip(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    impl Object for () {
        const HANDLES: Range<u32> = 2..5;
        const INVALID: Status = Status::NOT_FOUND;
    }

    #[test]
    fn a_dense_table_fills_exactly_and_reuses_handles() {
        let mut table = Table::default();
        let handles: Vec<_> = (0..4).map(|_| table.insert(|_| ()).ok()).collect();
        assert_eq!(handles, [Some(2), Some(3), Some(4), None]);
        assert_eq!([3, 3].map(|own| table.remove(own).ok()), [Some(()), None]);
        assert!(table.get(1).is_err() && table.get(6).is_err() && table.len() == 2);
        assert_eq!(table.insert(|_| ()), Ok(3));
    }

    #[test]
    fn a_sparse_table_does_not_soon_repeat_itself() {
        let (mut table, mut seen) = (SparseTable::default(), HashSet::new());
        for _ in 0..256 * 64 {
            let handle = table.insert(|handle| handle);
            assert!(seen.insert(handle) && (1..1 << 24).contains(&handle));
            assert_eq!(table.objects.remove(&handle), Some(handle));
        }
    }
}
