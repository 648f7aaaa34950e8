use crate::{Instant, Span};

/// What the host keeps for a policy in one scope: four words that outlive a swap, a trap and a restart.
///
/// A [`Word`] is a memo, and so is a tuple of up to four. A struct becomes one through a tuple:
///
/// ```
/// # use paceline_policy::{Instant, Memo};
/// struct Streak { since: Instant, length: u32 }
///
/// impl Memo for Streak {
///     fn pack(self) -> [u64; 4] {
///         (self.since, self.length).pack()
///     }
///
///     fn unpack(words: [u64; 4]) -> Self {
///         let (since, length) = Memo::unpack(words);
///         Self { since, length }
///     }
/// }
/// ```
pub trait Memo {
    /// Into the host's form.
    fn pack(self) -> [u64; 4];
    /// Back from it.
    fn unpack(words: [u64; 4]) -> Self;
}

/// A value that fits in one word of a [`Memo`].
pub trait Word {
    /// Into a word.
    fn to_word(self) -> u64;
    /// Back from it.
    fn from_word(word: u64) -> Self;
}

macro_rules! words {
    ($( $type:ty: $to:expr, $from:expr; )*) => {$(
        impl Word for $type {
            #[inline]
            fn to_word(self) -> u64 {
                $to(self)
            }

            #[inline]
            fn from_word(word: u64) -> Self {
                $from(word)
            }
        }
    )*};
}

words! {
    u64: u64::from, u64::from;
    u32: u64::from, |word| word as u32;
    i64: i64::cast_unsigned, u64::cast_signed;
    f64: f64::to_bits, f64::from_bits;
    bool: u64::from, |word| word != 0;
    Span: Span::as_nanos, Span::from_nanos;
    Instant: Instant::as_nanos, Instant::from_nanos;
}

impl<W: Word> Memo for W {
    #[inline]
    fn pack(self) -> [u64; 4] {
        [self.to_word(), 0, 0, 0]
    }

    #[inline]
    fn unpack(words: [u64; 4]) -> Self {
        W::from_word(words[0])
    }
}

macro_rules! tuple_memo {
    ($( $word:ident $index:tt ),*) => {
        impl<$( $word: Word ),*> Memo for ($( $word, )*) {
            #[inline]
            fn pack(self) -> [u64; 4] {
                let mut words = [0; 4];
                $( words[$index] = self.$index.to_word(); )*
                words
            }

            #[inline]
            fn unpack(words: [u64; 4]) -> Self {
                ($( $word::from_word(words[$index]), )*)
            }
        }
    };
}

tuple_memo!(A 0, B 1);
tuple_memo!(A 0, B 1, C 2);
tuple_memo!(A 0, B 1, C 2, D 3);
