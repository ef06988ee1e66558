//! The resources that every node has, as one small vector.

use std::{collections::BTreeMap, fmt, iter::Sum, ops};

use crate::api::{Quantity, node_claim::Quantities, quantity};

/// By the name of the resource.
pub type NamedAmounts = BTreeMap<String, i64>;

/// One of the resources in `Amounts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension(usize);

/// In millicores.
pub const CPU: Dimension = Dimension(0);
pub const MEMORY: Dimension = Dimension(1);
pub const STORAGE: Dimension = Dimension(2);
pub const PODS: Dimension = Dimension(3);
/// Attached Hetzner volumes.
pub const VOLUMES: Dimension = Dimension(4);
pub const DIMENSIONS: usize = 5;

/// Kubernetes' names for the dimensions in `Dimension::NAMED`.
pub const NAMES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];
pub const VOLUMES_PER_SERVER: i64 = 16;

impl Dimension {
    /// The dimensions that Kubernetes has a resource name for.
    pub const NAMED: [Self; NAMES.len()] = [CPU, MEMORY, STORAGE, PODS];

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().position(|known| *known == name).map(Self)
    }
}

/// An array with one value for each dimension.
#[inline]
pub fn per_dimension<T>(value: impl Fn(Dimension) -> T) -> [T; DIMENSIONS] {
    // The packer spends its time here, and a build for size does not unroll a loop.
    [value(CPU), value(MEMORY), value(STORAGE), value(PODS), value(VOLUMES)]
}

impl<T> ops::Index<Dimension> for [T] {
    type Output = T;

    #[inline]
    fn index(&self, dimension: Dimension) -> &T {
        &self[dimension.0]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amounts(pub [i64; DIMENSIONS]);

/// An amount of the named resource, in the unit that `Amounts` uses for it. Malformed text counts as nothing.
pub fn parse(name: &str, text: &str) -> i64 {
    quantity::parse(text, if name == NAMES[CPU] { 3 } else { 0 }).unwrap_or_default()
}

impl Amounts {
    pub fn of_named<'a>(named: impl IntoIterator<Item = (&'a str, i64)>) -> Self {
        let mut amounts = Self::default();
        for (name, amount) in named {
            if let Some(dimension) = Dimension::named(name) {
                amounts[dimension] = amount;
            }
        }
        amounts
    }

    pub fn of_quantities(quantities: &Quantities) -> Self {
        Self::of_named(quantities.iter().map(|(name, quantity)| (name.as_str(), parse(name, &quantity.0))))
    }

    pub fn to_quantities(self) -> Quantities {
        let quantity = |dimension: Dimension| match dimension {
            CPU => Quantity::of_millis(self[CPU]),
            PODS => Quantity(self[PODS].to_string()),
            _ => Quantity::of_bytes(self[dimension]),
        };
        Dimension::NAMED.into_iter().map(|dimension| (NAMES[dimension].to_owned(), quantity(dimension))).collect()
    }

    pub fn with(mut self, dimension: Dimension, amount: i64) -> Self {
        self[dimension] = amount;
        self
    }

    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        let [cpu, memory, storage, pods, volumes] = self.0;
        cpu <= room[CPU]
            && memory <= room[MEMORY]
            && storage <= room[STORAGE]
            && pods <= room[PODS]
            && volumes <= room[VOLUMES]
    }

    /// How many times this fits into `room`.
    pub fn times_in(&self, room: &Self) -> i64 {
        let mut times = i64::MAX;
        for position in 0..DIMENSIONS {
            if self.0[position] > 0 {
                times = times.min(room.0[position] / self.0[position]);
            }
        }
        times
    }

    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self(per_dimension(|dimension| combine(self[dimension], other[dimension])))
    }

    /// The difference, but nowhere below zero.
    #[inline]
    pub fn less(self, other: Self) -> Self {
        self.zip(other, |have, take| (have - take).max(0))
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cpu {}, memory {}Mi", Quantity::of_millis(self[CPU]), self[MEMORY] >> 20)?;
        if self[STORAGE] > 0 {
            write!(formatter, ", ephemeral-storage {}Mi", self[STORAGE] >> 20)?;
        }
        if self[VOLUMES] > 0 {
            write!(formatter, ", volumes {}", self[VOLUMES])?;
        }
        Ok(())
    }
}

impl ops::Index<Dimension> for Amounts {
    type Output = i64;

    #[inline]
    fn index(&self, dimension: Dimension) -> &i64 {
        &self.0[dimension.0]
    }
}

impl ops::IndexMut<Dimension> for Amounts {
    fn index_mut(&mut self, dimension: Dimension) -> &mut i64 {
        &mut self.0[dimension.0]
    }
}

impl ops::Add for Amounts {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl ops::Sub for Amounts {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, i64::saturating_sub)
    }
}

impl ops::Mul<i64> for Amounts {
    type Output = Self;

    #[inline]
    fn mul(self, times: i64) -> Self {
        // Nearly all of the packer's products are by zero or one.
        match times {
            0 => Self::default(),
            1 => self,
            _ => Self(per_dimension(|dimension| self[dimension].saturating_mul(times))),
        }
    }
}

impl Sum for Amounts {
    #[inline]
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut total = Self::default();
        for amounts in all {
            total = total + amounts;
        }
        total
    }
}
