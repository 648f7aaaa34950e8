/// Makes a policy the component that this crate builds. Use it once, with one of:
///
/// ```text
/// export!(Policy: dedup);
/// export!(Policy: limit);
/// export!(Policy: limit, feedback);
/// export!(Policy: backoff);
/// export!(Policy: balance);
/// ```
///
/// The policy's name, version and description are those in the crate's `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($policy:ty: dedup) => {
        $crate::__component!($policy: Dedup, dedup, shortcuts; stateless);
    };
    ($policy:ty: limit) => {
        $crate::__component!($policy: Limit, limit);
    };
    ($policy:ty: limit, feedback) => {
        $crate::__component!($policy: Limit, limit, feedback);
    };
    ($policy:ty: backoff) => {
        $crate::__component!($policy: Backoff, backoff, shortcuts; ignores_plain_success);
    };
    ($policy:ty: balance) => {
        $crate::__component!($policy: Balance, balance);
    };
}

#[cfg(target_family = "wasm")]
#[doc(hidden)]
#[macro_export]
macro_rules! __component {
    ($policy:ty: $trait:ident, $( $interface:ident ),+ $(; $shortcut:ident)?) => {
        const _: () = {
            use $crate::__private::generated as __generated;

            struct __Component;

            impl $crate::__private::Component for __Component {
                type Policy = $policy;

                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
                const DESCRIPTION: &str = env!("CARGO_PKG_DESCRIPTION");
                const MEMO_FORMAT: u32 = <$policy as $crate::$trait>::MEMO_FORMAT;

                fn schema() -> String {
                    $crate::__schema!(read $policy)
                }

                fn configure(
                    policy: &mut $policy,
                    slot: $crate::Slot,
                    cx: &mut $crate::Context,
                ) -> ::std::result::Result<(), String> {
                    $crate::$trait::configure(policy, slot, cx)
                }

                $(
                    fn takes_shortcut(policy: &$policy) -> bool {
                        $crate::$trait::$shortcut(policy)
                    }
                )?

                #[inline]
                fn with_cell<T>(use_it: impl FnOnce(&mut Option<$policy>) -> T) -> T {
                    thread_local! {
                        static POLICY: ::std::cell::RefCell<Option<$policy>> =
                            const { ::std::cell::RefCell::new(None) };
                    }
                    POLICY.with_borrow_mut(use_it)
                }
            }

            __generated::setup::export!(__Component with_types_in __generated::setup);
            $( __generated::$interface::export!(__Component with_types_in __generated::$interface); )+
        };
    };
}

/// A native build has nothing to export. This checks the trait, and keeps the policy from being dead code.
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __component {
    ($policy:ty: $trait:ident, $( $interface:ident ),+ $(; $shortcut:ident)?) => {
        const _: u32 = <$policy as $crate::$trait>::MEMO_FORMAT;
        $crate::__schema!(write $policy);
    };
}
