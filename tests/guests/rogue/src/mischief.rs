//! The ways to misbehave that are the same in every export.

use std::cell::RefCell;
use std::hint::black_box;

use serde::Deserialize;

use crate::paceline::policy::context::{self, Level};
use crate::paceline::policy::types::Scope;
use crate::wasi;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Behave,
    Loop,
    /// A loop of bulk memory operations, each one instruction.
    FillLoop,
    Recurse,
    Grow,
    /// Loses a little memory each time.
    Leak,
    /// Fills and loses a MiB each time.
    Hoard,
    HugeValue,
    ImportFlood,
    RandomFlood,
    LogFlood,
    PrintFlood,
    HugeMemo,
    /// A legal but large memo for each key.
    LargeMemo,
    /// With its message in the log, as the SDK does it.
    Panic,
    /// With its message on standard error, as a standard library with WASI does it.
    PanicOnStderr,
    Environment,
    Files,
    Sockets,
    Sleep,

    // The exports do the rest.
    /// A pause in the past, an excluded or unknown member, or too many places.
    Nonsense,
    /// The largest delay.
    Forever,
    Never,
    /// Answers from a counter in its own memory.
    Fickle,
}

thread_local! {
    static HUGE: RefCell<String> = const { RefCell::new(String::new()) };
}

pub fn huge_text() -> String {
    HUGE.take()
}

impl Mode {
    /// Does in `configure` what a decision has no fuel for.
    pub fn prepare(self) {
        if matches!(self, Self::HugeValue | Self::FillLoop) {
            HUGE.set("x".repeat(8 * MIB));
        }
        std::panic::set_hook(Box::new(move |panic| match self {
            Self::PanicOnStderr => print(&format!("{panic}\n")),
            _ => context::log(Level::Error, &panic.to_string()),
        }));
    }

    pub fn act(self, memo_until: u64) {
        match self {
            Self::Loop => forever(|| ()),
            Self::FillLoop => {
                let mut bytes = huge_text().into_bytes();
                forever(|| black_box(&mut bytes[..MIB]).fill(0));
            }
            Self::Recurse => _ = recurse(0),
            Self::Grow => forever(|| leak(MIB)),
            Self::Leak => leak(64),
            Self::Hoard => _ = black_box(vec![7_u8; MIB].leak()),
            Self::ImportFlood => forever(|| _ = context::random()),
            Self::RandomFlood => _ = wasi::random::random::get_random_bytes(u64::MAX),
            Self::LogFlood => (0..1000).for_each(|_| context::log(Level::Warn, "noise \x1b[2J")),
            Self::PrintFlood => (0..1000).for_each(|_| print("noise \x1b[2J\n")),
            Self::HugeMemo => context::remember_bytes(Scope::All, &vec![7; 512 * KIB], memo_until),
            Self::LargeMemo => context::remember_bytes(Scope::Key, &vec![7; 200 * KIB], memo_until),
            Self::Panic | Self::PanicOnStderr => panic!("the rogue gives up \x1b[2J"),
            Self::Environment => {
                assert!(!wasi::cli::environment::get_environment().is_empty(), "no variable in sight");
            }
            Self::Files => {
                assert!(!wasi::filesystem::preopens::get_directories().is_empty(), "no folder in sight");
            }
            Self::Sockets => _ = wasi::sockets::instance_network::instance_network(),
            Self::Sleep => _ = wasi::clocks::monotonic_clock::subscribe_duration(u64::MAX),
            Self::Behave | Self::HugeValue | Self::Nonsense | Self::Forever | Self::Never | Self::Fickle => {}
        }
    }

    /// For an export whose answer has a fixed size, so that a huge value must go to an import.
    pub fn without_text_in_answer(self) -> Self {
        if self == Self::HugeValue {
            context::log(Level::Info, &huge_text());
        }
        self
    }
}

fn forever(mut step: impl FnMut()) {
    while black_box(true) {
        step();
    }
}

/// Takes no address, so it fills the native stack and not the one in linear memory.
#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { context::random() } else { recurse(depth + 1).rotate_left(1) ^ depth }
}

fn leak(bytes: usize) {
    black_box(Vec::<u8>::with_capacity(bytes).leak());
}

fn print(text: &str) {
    wasi::cli::stderr::get_stderr().blocking_write_and_flush(text.as_bytes()).expect("writes succeed");
}
