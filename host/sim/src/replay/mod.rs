//! Recorded traffic under other policies.

mod history;
mod recording;
mod rerun;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use paceline::config::Config;
use paceline::quota::Quota;
use paceline::trace::internals::Setup;
pub use recording::Recording;
use rerun::Rerun;
use serde_json::json;

use crate::driver::{self, Finale, LONGEST, Stage, Take};
use crate::tally::Tally;
use crate::view::words::{counted, policies, rough, shortened};
use crate::view::{Side, View, json};
use crate::{Error, Run};

const ASSUMPTIONS: [&str; 5] = [
    "Events come when they came. Those marked as the controller's own follow the run that caused them.",
    "A run does what its key's nearest recorded run did: the same length, outcome, hint and calls.",
    "Between two recorded runs, a key changes at the last event, or else halfway. After its last, it stays so.",
    "A key that never ran succeeds, in the median time of the recorded runs.",
    "Upstreams do not react to load: fewer calls cure no throttling, and more calls cause none.",
];
const LETTERS: [&str; 2] = ["A", "B"];
/// What JSON calls each side: the option that named it.
const SIDES: [&str; 2] = ["config", "against"];

/// A policy file to replay under.
pub struct Contender {
    name: String,
    config: Config,
}

impl Contender {
    /// With no file, the standard policies.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        Ok(match path {
            Some(path) => Self { name: path.display().to_string(), config: Config::load(path)? },
            None => Self { name: "the defaults".into(), config: Config::default() },
        })
    }
}

/// How to replay.
#[derive(Default)]
pub struct Options {
    /// Of all jitter.
    pub seed: u64,
    /// How long to go on after the recording has ended, with no more events.
    pub extend: Duration,
    /// Quotas from which a run takes one token, if it was recorded with no take.
    pub take: Vec<String>,
}

/// The recording beside its replays. It displays as `paceline replay` prints it.
pub struct Comparison {
    title: String,
    facts: String,
    duration: Duration,
    recorded: Tally,
    sides: Vec<(String, Finale)>,
    warnings: Vec<String>,
}

impl Recording {
    /// How long each replay lasts on the virtual clock.
    pub fn duration(&self, options: &Options) -> Duration {
        // The end is exclusive, and what was recorded last belongs in the replay.
        (self.length + Duration::from_nanos(1)).saturating_add(options.extend).min(LONGEST)
    }

    /// Replays under one or two policy files. `on_run` is shown the recorded runs and then each replay's,
    /// with the name of the side.
    pub fn compare(
        &self,
        (first, second): (&Contender, Option<&Contender>),
        options: &Options,
        mut on_run: impl FnMut(&str, &Run) -> ControlFlow<()>,
    ) -> Result<Comparison, Error> {
        let (wall, setup) = self.began.expect("a recording has begun");
        let contenders: Vec<_> = [first].into_iter().chain(second).collect();
        let is_defined = |name: &String| contenders.iter().any(|side| side.config.quotas.contains_key(name));
        if let Some(name) = options.take.iter().find(|name| !is_defined(name)) {
            let problem = format!("--take names the quota {name:?}, and no policy file has it");
            return Err(Error::Trace { path: self.name.clone().into(), problem });
        }
        if self.runs.iter().try_for_each(|run| on_run("recorded", run)).is_break() {
            return Err(Error::Stopped);
        }

        let duration = self.duration(options);
        let quotas: Vec<_> = options.take.iter().map(Quota::named).collect();
        let take = (!quotas.is_empty()).then_some(Take { after: Duration::ZERO, quotas, waits: false });
        let (mut sides, mut warnings) = (Vec::new(), self.warnings.clone());
        for ((Contender { name, config }, letter), side) in contenders.into_iter().zip(LETTERS).zip(SIDES) {
            let stage = Stage {
                config: config.clone(),
                duration,
                seed: options.seed,
                wall,
                gate: self.gate,
                endpoints: None,
                actions: self.releases.clone(),
                grants_unknown_quotas: true,
            };
            let finale = driver::drive(&stage, Rerun::new(self, take.clone()), &mut |run| on_run(side, run))?;
            let unlimited = self.quotas.iter().filter(|quota| !config.quotas.contains_key(quota.as_str()));
            warnings.extend(unlimited.take(10).map(|quota| {
                format!("{letter} has no quota \"{}\", so nothing limits those calls", shortened(quota, 60))
            }));
            warnings.extend(finale.warnings.iter().map(|warning| format!("under {letter}, {warning}")));
            let mark = if Setup::of(config) == setup { " (as recorded)" } else { "" };
            sides.push((format!("{name}{mark}: {}", policies(config, false)), finale));
        }
        let (title, facts) = (self.name.clone(), self.facts(options));
        Ok(Comparison { title, facts, duration, recorded: self.tally(duration), sides, warnings })
    }

    fn facts(&self, options: &Options) -> String {
        let began = self.began.and_then(|(wall, _)| jiff::Timestamp::try_from(wall).ok()).unwrap_or_default();
        let (events, keys) = (counted(self.events.len() as u64, "event"), counted(self.key_count(), "key"));
        let extended = Some(options.extend).filter(|extend| !extend.is_zero());
        let extended =
            extended.map(|extend| format!(", replayed for {} more", rough(extend))).unwrap_or_default();
        format!("{} recorded from {began:.0}, {events} on {keys}{extended}", rough(self.length))
    }

    fn tally(&self, duration: Duration) -> Tally {
        let mut tally = Tally::new(duration);
        self.events.iter().for_each(|(at, key, news, _)| tally.event(*at, key, news.cause, news.self_caused));
        self.runs.iter().for_each(|run| tally.run(run));
        self.grants.iter().for_each(|(at, quotas)| tally.granted(*at, quotas));
        tally
    }
}

impl Comparison {
    /// One page with the comparison, the rate over time and a timeline for each key.
    pub fn html(&self) -> String {
        self.view().html()
    }

    /// One line of JSON with the figures of each side.
    pub fn write_summary(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut summary = json!({
            "duration": json::seconds(self.duration),
            "recorded": json::figures(&self.recorded),
            "warnings": self.warnings,
            "assumptions": ASSUMPTIONS,
        });
        for ((_, finale), side) in self.sides.iter().zip(SIDES) {
            summary[side] = json::figures(&finale.tally);
        }
        json::write_summary(out, &summary)
    }

    fn view(&self) -> View<'_> {
        let sides = self.sides.iter().zip(LETTERS);
        View {
            title: self.title.clone(),
            facts: self.facts.clone(),
            recorded: Some(&self.recorded),
            sides: sides
                .map(|((about, finale), letter)| Side { letter, about: about.clone(), tally: &finale.tally })
                .collect(),
            first_runs: &[],
            warnings: self.warnings.clone(),
            assumptions: &ASSUMPTIONS,
            verdict: None,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(out)
    }
}
