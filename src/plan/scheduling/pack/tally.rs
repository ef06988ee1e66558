//! Counts the members of groups on one node, and caps how many it may hold.
//!
//! Host ports, and anti-affinity and topology spread on the hostname, all come down to this: a pod counts towards some
//! groups, and caps some groups on its node. So do extended resources, of which a pod counts several and the node sets
//! the cap.

use std::borrow::Cow;

use crate::model::index::typed_index;

typed_index! {
    /// A group of items that is counted in each bin.
    pub struct GroupIndex;
}

const UNCAPPED: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct GroupCount {
    group: GroupIndex,
    count: i64,
    cap: i64,
}

/// The counts and caps of one item or one bin, sorted by group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tally(Vec<GroupCount>);

impl Tally {
    #[inline]
    fn get(&self, group: GroupIndex) -> GroupCount {
        let found = self.0.binary_search_by_key(&group, |entry| entry.group);
        found.map_or(GroupCount { group, count: 0, cap: UNCAPPED }, |index| self.0[index])
    }

    fn entry(&mut self, group: GroupIndex) -> &mut GroupCount {
        let index = self.0.binary_search_by_key(&group, |entry| entry.group).unwrap_or_else(|index| {
            self.0.insert(index, GroupCount { group, count: 0, cap: UNCAPPED });
            index
        });
        &mut self.0[index]
    }

    pub fn count(&self, group: GroupIndex) -> i64 {
        self.get(group).count
    }

    pub fn count_in(&mut self, group: GroupIndex, amount: i64) {
        let entry = self.entry(group);
        entry.count = entry.count.saturating_add(amount);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn cap(&mut self, group: GroupIndex, cap: i64) {
        let entry = self.entry(group);
        entry.cap = entry.cap.min(cap);
    }

    pub fn add(&mut self, other: &Self, times: i64) {
        for added in &other.0 {
            let entry = self.entry(added.group);
            entry.count = entry.count.saturating_add(added.count.saturating_mul(times));
            entry.cap = entry.cap.min(added.cap);
        }
    }

    /// The sum with `times` of `other`. It copies nothing in the usual case that `other` is empty.
    pub fn with(&self, other: &Self, times: i64) -> Cow<'_, Self> {
        let mut sum = Cow::Borrowed(self);
        if times > 0 && !other.0.is_empty() {
            sum.to_mut().add(other, times);
        }
        sum
    }

    /// How many times `other` can be added.
    #[inline]
    pub fn room_for(&self, other: &Self) -> i64 {
        let room = other.0.iter().map(|added| {
            let entry = self.get(added.group);
            let cap = entry.cap.min(added.cap);
            match cap.saturating_sub(entry.count) {
                ..0 => 0,
                _ if cap == UNCAPPED || added.count == 0 => i64::MAX,
                spare => spare / added.count,
            }
        });
        room.min().unwrap_or(i64::MAX)
    }

    /// Whether `room_for` is above zero. The searches ask this at every step, and it needs no division.
    #[inline]
    pub fn admits(&self, other: &Self) -> bool {
        for added in &other.0 {
            let entry = self.get(added.group);
            let cap = entry.cap.min(added.cap);
            if cap != UNCAPPED && cap.saturating_sub(entry.count) < added.count {
                return false;
            }
        }
        true
    }

    /// The groups that this both counts in and caps, each with the share of a node that it thereby takes.
    pub fn shares(&self) -> impl Iterator<Item = (GroupIndex, f64)> {
        let capped = self.0.iter().filter(|entry| entry.cap != UNCAPPED && entry.count > 0);
        capped.map(|entry| (entry.group, entry.count as f64 / entry.cap.max(1) as f64))
    }
}
