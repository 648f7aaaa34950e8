//! Conversions of the types that more than one interface uses.

use super::generated::dedup::exports::paceline::policy::dedup;
use super::generated::imports::paceline::policy::{context, types};
use crate::{Cause, Finished, GroupUse, Instant, Level, Outcome, Priority, Scope, Span, Trigger, Urgency};

macro_rules! same_variants {
    ($( $from:ty => $to:ty { $( $variant:ident ),* } )*) => {$(
        impl From<$from> for $to {
            #[inline]
            fn from(value: $from) -> Self {
                match value {
                    $( <$from>::$variant => Self::$variant, )*
                }
            }
        }
    )*};
}

same_variants! {
    types::Cause => Cause { Listed, Created, Changed, Metadata, Status, Related, Resync, Deleted }
    types::Outcome => Outcome { Succeeded, Waiting, Failed, Throttled, Terminal }
    types::Priority => Priority { Low, Normal, High }
    Priority => types::Priority { Low, Normal, High }
    Scope => types::Scope { Key, Group, All }
    Level => context::Level { Debug, Info, Warn, Error }
    context::Trigger => Trigger { Timer, Retry, Wait, Early, Fresh }
    GroupUse => context::GroupUse { Unused, Tenants }
    Urgency => dedup::Urgency { Wait, Early, Fresh }
}

impl From<types::FinishedRun> for Finished {
    #[inline]
    fn from(run: types::FinishedRun) -> Self {
        Self {
            ended: Instant::from_nanos(run.ended),
            took: Span::from_nanos(run.took),
            outcome: run.outcome.into(),
            cost: run.cost,
            failures: run.failures,
            attempts: run.attempts,
            last_delay: Span::from_nanos(run.last_delay),
            hint: run.hint.map(Span::from_nanos),
            backoff_left: run.backoff_left.map(Span::from_nanos),
            live: run.live,
            replay: run.replay,
        }
    }
}
