//! State that every partition may have, and that few have at a time.

use std::ops::{Deref, DerefMut};

/// A value that says nothing in its default state.
pub(crate) trait Empty: Default + 'static {
    /// The default value.
    const EMPTY: &'static Self;

    /// Whether the default value could take its place.
    fn is_empty(&self) -> bool;
}

/// A `T` that takes one word while it is empty.
///
/// Reading never allocates. A mutable borrow does, so a change that reaches every partition and
/// seldom leaves anything goes through [`update`](Self::update).
#[derive(Debug, Default)]
pub(crate) struct Sparse<T>(Option<Box<T>>);

impl<T: Empty> Sparse<T> {
    /// Changes the value, and keeps it only if it is not empty then.
    pub(crate) fn update<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut fresh = T::default();
        let result = change(self.allocated().unwrap_or(&mut fresh));
        match fresh.is_empty() {
            true => self.shrink(),
            false => self.0 = Some(Box::new(fresh)),
        }
        result
    }

    /// The value, for a change that does nothing to an empty one.
    #[inline]
    pub(crate) fn allocated(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    /// Frees the value if it is empty.
    pub(crate) fn shrink(&mut self) {
        self.0.take_if(|value| value.is_empty());
    }
}

impl<T: Empty> Deref for Sparse<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::EMPTY)
    }
}

impl<T: Empty> DerefMut for Sparse<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Empty for u8 {
        const EMPTY: &'static Self = &0;

        fn is_empty(&self) -> bool {
            *self == 0
        }
    }

    #[test]
    fn an_update_leaves_an_allocation_only_for_a_value_that_is_not_empty() {
        let mut sparse = Sparse::<u8>::default();
        for value in [0, 1, 2, 0, 0] {
            sparse.update(|it| *it = value);
            assert_eq!((*sparse, sparse.allocated().is_some()), (value, value != 0));
        }
    }
}
