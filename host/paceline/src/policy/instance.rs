//! One instance of a policy in its own Store: typed calls, paid in fuel, with their answers validated.

use wasmtime::Store;
use wasmtime::component::{ComponentNamedList, Lift, Lower, TypedFunc};

use super::bindings::{self, backoff, balance, dedup, limit, types};
use super::fault::{Fault, Mishap};
use super::frame::Frame;
use super::limits::{KIB, STACK_BYTES, ticks_for};
use super::log::shown;
use super::pool::PoolView;
use crate::model::{About, Admission, Arrival, FinishedRun, Instant, Outcome, Plan, Start, Timer};

/// The guest's own share, and room for an import that it calls at its deepest.
const STACK_NEEDED: usize = STACK_BYTES + 128 * KIB;

type Func<Question, Answer> = TypedFunc<(Question,), (Answer,)>;

pub(super) struct Instance {
    store: Store<Frame>,
    exports: Exports,
    /// A Store cannot be entered after a trap.
    pub trapped: bool,
    /// By the last decision.
    pub fuel_used: u64,
}

/// The functions of the slot that it was configured for.
pub(super) enum Exports {
    Dedup {
        on_event: Func<dedup::Event, dedup::Verdict>,
        is_stateless: bool,
    },
    Limit {
        admit: Func<limit::Start, limit::Admission>,
        /// None unless feedback is wanted.
        on_finish: Option<TypedFunc<(types::FinishedRun,), ()>>,
        may_say_never: bool,
    },
    Backoff {
        after_run: Func<types::FinishedRun, Option<backoff::Timer>>,
        ignores_plain_success: bool,
    },
    Balance {
        pick: Func<balance::Request<'static>, Option<u32>>,
        places: TypedFunc<(), (Vec<i64>,)>,
        resume: TypedFunc<(Vec<Option<i64>>,), ()>,
        members: usize,
    },
}

/// Every way into guest code goes through here. `fuel` names a setting and gives its value.
#[inline]
pub(super) fn enter<Answer>(
    store: &mut Store<Frame>,
    fuel: (&str, u64),
    call: impl FnOnce(&mut Store<Frame>) -> wasmtime::Result<Answer>,
) -> Result<Answer, Mishap> {
    // Only the code of a composed component looks at this.
    store.set_epoch_deadline(ticks_for(fuel.1));
    // A guest runs on the caller's stack, and overflowing that would abort the process.
    let answer = stacker::maybe_grow(STACK_NEEDED, 2 * STACK_NEEDED, || {
        store.set_fuel(fuel.1).and_then(|()| call(store))
    });
    answer.map_err(|error| explain(error, fuel, store.data_mut()))
}

#[cold]
fn explain(error: wasmtime::Error, fuel: (&str, u64), frame: &mut Frame) -> Mishap {
    let mut mishap = Mishap::from_trap(error, fuel, &frame.host.limits);
    if matches!(mishap.fault, Fault::Trap | Fault::Forbidden)
        && let Some(words) = frame.said.take_last_words()
    {
        mishap.what = format!("{}; it said: {words}", mishap.what);
    }
    mishap
}

/// Each decision leaves its memo writes in the frame's draft.
impl Instance {
    pub fn new(store: Store<Frame>, exports: Exports) -> Self {
        Self { store, exports, trapped: false, fuel_used: 0 }
    }

    #[inline]
    pub fn frame(&self) -> &Frame {
        self.store.data()
    }

    #[inline]
    pub fn frame_mut(&mut self) -> &mut Frame {
        self.store.data_mut()
    }

    pub fn wants_feedback(&self) -> bool {
        matches!(self.exports, Exports::Limit { on_finish: Some(_), .. })
    }

    /// Whether its last verdict holds for an equal event about any key.
    #[inline]
    pub fn last_verdict_fits_any_key(&self) -> bool {
        matches!(self.exports, Exports::Dedup { is_stateless: true, .. }) && !self.frame().has_used_imports()
    }

    /// Whether it has said that such a run sets no timer.
    #[inline]
    pub fn ignores(&self, run: &FinishedRun) -> bool {
        let is_plain_success = run.outcome == Outcome::Succeeded && run.hint.is_none();
        is_plain_success && matches!(self.exports, Exports::Backoff { ignores_plain_success: true, .. })
    }

    #[inline]
    pub fn on_event(&mut self, about: About<'_>, arrival: &Arrival) -> Result<Option<Plan>, Mishap> {
        let Exports::Dedup { on_event, .. } = self.exports else { unreachable!("not a dedup policy") };
        let (verdict,) = self.decide(on_event, Some(about), arrival.now, (bindings::event(arrival),))?;
        Ok(bindings::plan(verdict, &self.frame().requests))
    }

    #[inline]
    pub fn admit(&mut self, about: About<'_>, start: &Start) -> Result<Admission, Mishap> {
        let Exports::Limit { admit, may_say_never, .. } = self.exports else {
            unreachable!("not a limit policy")
        };
        match self.decide(admit, Some(about), start.now, (bindings::start(start),))?.0 {
            limit::Admission::Go => Ok(Admission::Go),
            // Nothing is later than the end of time, so a pause until then is always in order.
            limit::Admission::Wait(pause)
                if pause.until > start.now.as_nanos() || pause.until == u64::MAX =>
            {
                Ok(Admission::Wait(bindings::pause(pause)))
            }
            limit::Admission::Wait(pause) => Err(Fault::Answer.because(format!(
                "answered with a pause that ended {:?} before `now`; `until` must be in the future",
                start.now - Instant::from_nanos(pause.until)
            ))),
            limit::Admission::Never(why) if may_say_never => Ok(Admission::Never(shown(&why))),
            limit::Admission::Never(why) => {
                Err(Fault::Answer
                    .because(format!("answered `never`, which only a quota may: {}", shown(&why))))
            }
        }
    }

    #[inline]
    pub fn on_finish(&mut self, about: About<'_>, run: &FinishedRun) -> Result<(), Mishap> {
        let Exports::Limit { on_finish: Some(on_finish), .. } = self.exports else { return Ok(()) };
        self.decide(on_finish, Some(about), run.ended, (bindings::finished(run),))
    }

    #[inline]
    pub fn after_run(&mut self, about: About<'_>, run: &FinishedRun) -> Result<Option<Timer>, Mishap> {
        let Exports::Backoff { after_run, .. } = self.exports else { unreachable!("not a backoff policy") };
        let (timer,) = self.decide(after_run, Some(about), run.ended, (bindings::finished(run),))?;
        Ok(timer.map(|timer| bindings::timer(timer, &self.frame().requests)))
    }

    #[inline]
    pub fn pick(
        &mut self,
        now: Instant,
        hash_key: Option<&[u8]>,
        affinity: Option<u32>,
        pool: &mut PoolView,
    ) -> Result<Option<u32>, Mishap> {
        let Exports::Balance { pick, members, .. } = self.exports else {
            unreachable!("not a balance policy")
        };
        let any_excluded = !pool.excluded.is_empty();
        let request = balance::Request { now: now.as_nanos(), hash_key, affinity, any_excluded };
        std::mem::swap(&mut self.frame_mut().pool, pool);
        let answer = self.decide(pick, None, now, (request,));
        std::mem::swap(&mut self.frame_mut().pool, pool);
        match answer?.0 {
            Some(index) if index as usize >= members => {
                Err(Fault::Answer.because(format!("picked member {index} in a pool of {members}")))
            }
            Some(index) if pool.excluded.binary_search(&index).is_ok() => {
                Err(Fault::Answer.because(format!("picked member {index}, which is excluded")))
            }
            picked => Ok(picked),
        }
    }

    pub fn places(&mut self, now: Instant) -> Result<Vec<i64>, Mishap> {
        let Exports::Balance { places, members, .. } = self.exports else { return Ok(Vec::new()) };
        let (places,) = self.decide(places, None, now, ())?;
        if !places.is_empty() && places.len() != members {
            return Err(Fault::Answer.because(format!("gave {} places for {members} members", places.len())));
        }
        Ok(places)
    }

    pub fn resume(&mut self, now: Instant, places: Vec<Option<i64>>) -> Result<(), Mishap> {
        let Exports::Balance { resume, .. } = self.exports else { return Ok(()) };
        self.decide(resume, None, now, (places,))
    }

    #[inline]
    fn decide<Question: ComponentNamedList + Lower, Answer: ComponentNamedList + Lift>(
        &mut self,
        function: TypedFunc<Question, Answer>,
        about: Option<About<'_>>,
        now: Instant,
        question: Question,
    ) -> Result<Answer, Mishap> {
        let frame = self.store.data_mut();
        frame.begin_decision(about, now);
        let fuel = frame.host.limits.fuel.get();
        let answer = enter(&mut self.store, ("fuel", fuel), |store| function.call(store, question));
        self.fuel_used = fuel - self.store.get_fuel().unwrap_or(0);
        self.trapped = answer.is_err();
        let frame = self.store.data();
        if answer.is_ok() && !frame.draft.fits(&frame.memos) {
            let limits = &frame.host.limits;
            return Err(Fault::Memos.because(format!(
                "has no room for more memos under [sandbox] memos = {} and all_memos_mib = {}",
                limits.memos, limits.all_memos_mib
            )));
        }
        answer
    }
}
