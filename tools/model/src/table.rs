// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Objects by handle.

use rnic_wr::status::Status;
use std::collections::VecDeque;

/// A QP's handle, which is also its number.
pub type QpId = u32;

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
}

/// With generations, this many freed slots rest before one is used again.
const RESTING: usize = 256;

/// A handle is `first`, plus the slot, plus the slot's generation times the capacity.
pub struct Table<T> {
    first: u32,
    capacity: u32,
    generations: u32,
    slots: Vec<(u32, Option<T>)>,
    free: VecDeque<u32>,
}

impl<T> Table<T> {
    /// Handles from `first` on, of which freed ones are used again at once, the oldest first.
    pub fn dense(first: u32, capacity: u32) -> Self {
        Self::sparse(first, capacity, 1)
    }

    /// Handles that stay invalid for long after they are freed. With more than one generation,
    /// `capacity` must be a power of two.
    pub fn sparse(first: u32, capacity: u32, generations: u32) -> Self {
        Self {
            first,
            capacity,
            generations,
            slots: Vec::new(),
            free: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    fn slot(&self, handle: u32) -> usize {
        let mask = self.capacity.next_power_of_two() - 1;
        (handle.wrapping_sub(self.first) & mask) as usize
    }

    /// Adds what `make` makes of its handle, and returns that handle.
    pub fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Result<u32, Status> {
        let resting = if self.generations > 1 { RESTING } else { 0 };
        let fresh = self.slots.len() as u32;
        if self.free.len() <= resting && fresh < self.capacity {
            let handle = self.first + fresh;
            self.slots.push((handle, Some(make(handle))));
            return Ok(handle);
        }
        let slot = self.free.pop_front();
        let (handle, value) = &mut self.slots[slot.ok_or(Status::INSUFFICIENT_RESOURCES)? as usize];
        let number = *handle - self.first + self.capacity;
        *handle = self.first + number % (self.capacity * self.generations);
        *value = Some(make(*handle));
        Ok(*handle)
    }

    #[inline]
    pub fn get(&self, handle: u32) -> Option<&T> {
        match self.slots.get(self.slot(handle))? {
            (own, value) if *own == handle => value.as_ref(),
            _ => None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        let slot = self.slot(handle);
        match self.slots.get_mut(slot)? {
            (own, value) if *own == handle => value.as_mut(),
            _ => None,
        }
    }

    pub fn remove(&mut self, handle: u32) -> Option<T> {
        self.get(handle)?;
        let slot = self.slot(handle);
        self.free.push_back(slot as u32);
        self.slots[slot].1.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let slots = self.slots.iter();
        slots.filter_map(|(handle, value)| Some((*handle, value.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_dense_table_fills_exactly_and_reuses_handles() {
        let mut table = Table::dense(2, 3);
        let handles: Vec<_> = (0..4).map(|_| table.insert(|_| ()).ok()).collect();
        assert_eq!(handles, [Some(2), Some(3), Some(4), None]);
        assert_eq!((table.remove(3), table.remove(3)), (Some(()), None));
        assert_eq!((table.get(1), table.get(6), table.len()), (None, None, 2));
        assert_eq!(table.insert(|_| ()), Ok(3));
    }

    #[test]
    fn a_sparse_table_does_not_soon_repeat_itself() {
        let (mut table, mut seen) = (Table::sparse(1, 1024, 64), HashSet::new());
        for _ in 0..RESTING * 64 {
            let handle = table.insert(|handle| handle).unwrap();
            assert!(seen.insert(handle) && (1..=1024 * 64).contains(&handle));
            assert_eq!(table.remove(handle), Some(handle));
        }
    }
}
