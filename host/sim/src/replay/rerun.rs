//! One pass over a recording, as the world that the driver runs in.

use std::borrow::Cow;
use std::time::Duration;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Recording;
use super::history::Place;
use crate::driver::{News, Script, Take, World};

pub(super) struct Rerun<'a> {
    recording: &'a Recording,
    /// For the runs that were recorded without any.
    take: Option<Take>,
    next: usize,
    places: HashMap<&'a str, Place>,
}

impl<'a> Rerun<'a> {
    pub fn new(recording: &'a Recording, take: Option<Take>) -> Self {
        let mut rerun = Self { recording, take, next: 0, places: HashMap::default() };
        rerun.skip_echoes();
        rerun
    }

    fn skip_echoes(&mut self) {
        self.next += self.recording.events[self.next..].iter().take_while(|(.., is_echo)| *is_echo).count();
    }
}

impl<'a> World<'a> for Rerun<'a> {
    fn next_event_at(&self) -> Option<Duration> {
        self.recording.events.get(self.next).map(|(at, ..)| *at)
    }

    fn next_event(&mut self) -> (SmolStr, &'a News) {
        let (_, key, news, _) = &self.recording.events[self.next];
        self.next += 1;
        self.skip_echoes();
        (key.clone(), news)
    }

    fn script(&mut self, key: &str, start: Duration) -> Cow<'a, Script> {
        let (name, key) = self.recording.keys.get_key_value(key).expect("only recorded keys run");
        let place = self.places.entry(name).or_default();
        let mut script = match key.history.script(place, start) {
            Some(script) => Cow::Borrowed(script),
            None => {
                let takes =
                    key.refused.iter().map(|take| take.after).fold(self.recording.typical_run, Duration::max);
                Cow::Owned(Script { calls: key.refused.clone(), ..Script::succeeding_in(takes) })
            }
        };
        if let Some(take) = self.take.as_ref().filter(|_| script.calls.is_empty()) {
            script.to_mut().calls.push(take.clone());
        }
        script
    }
}
