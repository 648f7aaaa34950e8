/// Defines a question from the host: a getter for each field, and a setter with which tests build one.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $name:ident { $( $(#[$doc:meta])* $field:ident, $setter:ident: $type:ty; )* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $( pub(crate) $field: $type, )*
        }

        impl $name {
            $(
                $(#[$doc])*
                #[inline]
                pub fn $field(&self) -> $type {
                    self.$field
                }

                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), "), for a test.")]
                #[must_use]
                pub fn $setter(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )*
        }
    };
}

pub(crate) use record;
