//! wit-bindgen's output. Each exported interface is a world of its own, and the linker joins those that
//! a policy names.
#![allow(missing_docs, unsafe_code, clippy::too_many_arguments)]

pub mod imports {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package paceline:sdk-imports;
            world imports { import paceline:policy/context@1.1.0; import paceline:policy/pool@1.1.0; }",
        generate_all,
        generate_unused_types: true,
    });
}

macro_rules! exported {
    ($( $module:ident: $world:tt; )*) => {$(
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $world,
                with: { "paceline:policy/types@1.1.0": crate::bindings::generated::imports::paceline::policy::types },
                generate_all,
                pub_export_macro: true,
            });
        }
    )*};
}

pub mod setup {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package paceline:sdk-setup; world setup { export paceline:policy/setup@1.1.0; }",
        generate_all,
        pub_export_macro: true,
    });
}

pub mod shortcuts {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package paceline:sdk-shortcuts; world shortcuts { export paceline:policy/shortcuts@1.1.0; }",
        generate_all,
        pub_export_macro: true,
    });
}

exported! {
    dedup: "package paceline:sdk-dedup; world dedup { export paceline:policy/dedup@1.1.0; }";
    limit: "package paceline:sdk-limit; world limit { export paceline:policy/limit@1.1.0; }";
    feedback: "package paceline:sdk-feedback; world feedback { export paceline:policy/feedback@1.1.0; }";
    backoff: "package paceline:sdk-backoff; world backoff { export paceline:policy/backoff@1.1.0; }";
    balance: "package paceline:sdk-balance; world balance { export paceline:policy/balance@1.1.0; }";
}
