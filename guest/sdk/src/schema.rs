//! The JSON Schema that `describe` gives.
//!
//! The code that generates it is half of a small policy. With the feature `prebuilt-schema`, a native build
//! writes the schema to the folder `$PACELINE_SCHEMAS`, and a Wasm build includes that text instead. A
//! `cdylib` has no other way to run native code than the test harness.

use schemars::generate::SchemaSettings;

use crate::Settings;

/// The schema of a policy's settings, with no references for a reader to follow.
pub fn schema<S: Settings>() -> String {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<S>().as_value().to_string()
}

#[cfg(not(feature = "prebuilt-schema"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __schema {
    (read $policy:ty) => {
        $crate::__private::schema::<$policy>()
    };
    (write $policy:ty) => {};
}

#[cfg(feature = "prebuilt-schema")]
#[doc(hidden)]
#[macro_export]
macro_rules! __schema {
    (read $policy:ty) => {
        include_str!(concat!(env!("PACELINE_SCHEMAS"), "/", env!("CARGO_PKG_NAME"), ".json")).into()
    };
    (write $policy:ty) => {
        #[test]
        fn write_schema() -> ::std::io::Result<()> {
            let path = concat!(env!("PACELINE_SCHEMAS"), "/", env!("CARGO_PKG_NAME"), ".json");
            let schema = $crate::__private::schema::<$policy>();
            // Touching the file would make cargo build the policy again.
            if ::std::fs::read_to_string(path).is_ok_and(|old| old == schema) {
                return Ok(());
            }
            ::std::fs::write(path, schema)
        }
    };
}
