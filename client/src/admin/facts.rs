//! Declares the read-only structs that calls return: private fields, and a getter for each.

/// `name: String => &str` lends the field as that type. Without an arrow the getter copies it.
macro_rules! facts {
    ($(
        $(#[$meta:meta])*
        struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:ty $(=> $lent:ty)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl $name {
            $(facts!(@getter $(#[$doc])* $field: $type $(=> $lent)?);)*
        }
    )*};
    (@getter $(#[$doc:meta])* $field:ident: $type:ty) => {
        $(#[$doc])*
        pub fn $field(&self) -> $type {
            self.$field
        }
    };
    (@getter $(#[$doc:meta])* $field:ident: $type:ty => $lent:ty) => {
        $(#[$doc])*
        pub fn $field(&self) -> $lent {
            $crate::admin::facts::Lend::lend(&self.$field)
        }
    };
}

pub(crate) use facts;

/// The borrowed form of a field.
pub(crate) trait Lend<'a, T> {
    fn lend(&'a self) -> T;
}

impl<'a, T> Lend<'a, &'a T> for T {
    fn lend(&'a self) -> &'a T {
        self
    }
}

impl<'a> Lend<'a, &'a str> for String {
    fn lend(&'a self) -> &'a str {
        self
    }
}

impl<'a, T> Lend<'a, &'a [T]> for Vec<T> {
    fn lend(&'a self) -> &'a [T] {
        self
    }
}

impl<'a, T> Lend<'a, Option<&'a T>> for Option<T> {
    fn lend(&'a self) -> Option<&'a T> {
        self.as_ref()
    }
}

impl<'a> Lend<'a, Option<&'a str>> for Option<String> {
    fn lend(&'a self) -> Option<&'a str> {
        self.as_deref()
    }
}
