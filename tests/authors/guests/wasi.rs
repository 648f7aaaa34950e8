//! A backoff that uses the standard library as if it had an operating system. Its delay says what it found.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use paceline_policy::{Backoff, Context, Finished, Span, Timer, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Curious {}

impl Backoff for Curious {
    fn after_run(&self, _: &Finished, cx: &mut Context) -> Option<Timer> {
        // A HashMap asks WASI for random keys.
        let sees = HashMap::from([
            ("environment", env::vars_os().count() > 0),
            ("files", fs::metadata(".").is_ok()),
        ]);
        eprintln!("{sees:?}");
        assert!(cx.key() != "shop/poison", "this key is poison");

        let clock = Span::from(SystemTime::now().duration_since(UNIX_EPOCH).ok()?);
        let sandboxed = clock == cx.wall_clock() && !sees.values().any(|&seen| seen);
        sandboxed.then_some(Timer::after(Span::from_secs(7)))
    }
}

export!(Curious: backoff);
