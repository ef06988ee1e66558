//! Indexes with a type of their own, so that one kind cannot be taken for another. They compile to plain `usize`s.

use std::{marker::PhantomData, ops};

use fixedbitset::FixedBitSet;

pub trait TypedIndex: Copy {
    fn at(position: usize) -> Self;

    fn position(self) -> usize;

    /// The first `count` indexes.
    #[inline]
    fn range(count: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (0..count).map(Self::at)
    }
}

/// Declares a new type of index.
macro_rules! typed_index {
    ($(#[$documentation:meta])* $visibility:vis struct $name:ident;) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(usize);

        impl $crate::model::index::TypedIndex for $name {
            #[inline]
            fn at(position: usize) -> Self {
                Self(position)
            }

            #[inline]
            fn position(self) -> usize {
                self.0
            }
        }
    };
}
pub(crate) use typed_index;

/// A vector that only an `I` can index.
#[derive(Clone, Debug)]
pub struct IndexVec<I, T>(Vec<T>, PhantomData<I>);

impl<I: TypedIndex, T> IndexVec<I, T> {
    /// Returns the index of the new element.
    pub fn push(&mut self, element: T) -> I {
        self.0.push(element);
        I::at(self.0.len() - 1)
    }

    pub fn indexes(&self) -> impl DoubleEndedIterator<Item = I> + Clone + use<I, T> {
        (0..self.0.len()).map(I::at)
    }

    pub fn indexed(&self) -> impl Iterator<Item = (I, &T)> {
        self.0.iter().enumerate().map(|(position, element)| (I::at(position), element))
    }

    pub fn into_indexed(self) -> impl Iterator<Item = (I, T)> {
        self.0.into_iter().enumerate().map(|(position, element)| (I::at(position), element))
    }
}

impl<I, T> Default for IndexVec<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for IndexVec<I, T> {
    fn from(elements: Vec<T>) -> Self {
        Self(elements, PhantomData)
    }
}

impl<I, T> FromIterator<T> for IndexVec<I, T> {
    fn from_iter<E: IntoIterator<Item = T>>(elements: E) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<I, T> ops::Deref for IndexVec<I, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<I: TypedIndex, T> ops::Index<I> for IndexVec<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: I) -> &T {
        &self.0[index.position()]
    }
}

impl<I: TypedIndex, T> ops::IndexMut<I> for IndexVec<I, T> {
    #[inline]
    fn index_mut(&mut self, index: I) -> &mut T {
        &mut self.0[index.position()]
    }
}

/// A set of indexes, with one bit for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct IndexSet<I>(FixedBitSet, PhantomData<I>);

impl<I: TypedIndex> IndexSet<I> {
    /// An empty set that can hold the first `capacity` indexes.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(FixedBitSet::with_capacity(capacity), PhantomData)
    }

    #[inline]
    pub fn contains(&self, index: I) -> bool {
        self.0.contains(index.position())
    }

    pub fn insert(&mut self, index: I) {
        self.0.insert(index.position());
    }

    pub fn remove(&mut self, index: I) {
        self.0.remove(index.position());
    }

    pub fn count(&self) -> usize {
        self.0.count_ones(..)
    }

    /// Whether it has every index that it can hold.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    #[inline]
    pub fn first(&self) -> Option<I> {
        self.0.minimum().map(I::at)
    }

    /// In ascending order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = I> {
        self.0.ones().map(I::at)
    }

    pub fn intersect_with(&mut self, other: &Self) {
        self.0.intersect_with(&other.0);
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0, PhantomData)
    }
}

impl<I: TypedIndex> Extend<I> for IndexSet<I> {
    fn extend<E: IntoIterator<Item = I>>(&mut self, indexes: E) {
        self.0.extend(indexes.into_iter().map(I::position));
    }
}

impl<I: TypedIndex> FromIterator<I> for IndexSet<I> {
    fn from_iter<E: IntoIterator<Item = I>>(indexes: E) -> Self {
        Self(indexes.into_iter().map(I::position).collect(), PhantomData)
    }
}
