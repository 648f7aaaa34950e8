//! A run, from its start through its takes to its end.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::time::Duration;

use paceline::Outcome;
use paceline::balance::Call;
use paceline::balance::internals::Ticket;
use paceline::internals::{Ending, Started};
use paceline::quota::TakeError;
use paceline::quota::internals::{Caller, Pass, Rank, Report};

use super::{ACCOUNT, Driver, MAX_RUNS, Script, Take, World};
use crate::view::words::exact;
use crate::{Error, Run};

pub type FlightId = u64;

pub struct Flight<'a> {
    pub started: Started,
    pub start: Duration,
    script: Cow<'a, Script>,
    takes_done: usize,
    /// When it made its last take, and how far into its script that was.
    progress: (Duration, Duration),
    /// An entry in the driver's steps for any other time is stale.
    next_step: Option<Duration>,
    waits_in_place: bool,
    passes: Vec<Pass>,
    ticket: Option<Ticket>,
    /// Once this is known, its next step is its end.
    ending: Option<Ending>,
}

enum Next {
    StepAt(Duration),
    WaitInPlace,
    EndAt(Duration, Ending),
}

impl Flight<'_> {
    /// When it will be `offset` into its script, unless it has to wait.
    fn reaches(&self, offset: Duration) -> Duration {
        self.progress.0.saturating_add(offset.saturating_sub(self.progress.1))
    }

    fn as_run(&self, end: Duration, ending: &Ending) -> Run {
        Run {
            key: self.started.key.clone(),
            start: self.start,
            end,
            outcome: ending.outcome,
            why: Some(self.started.why),
            cause: self.started.cause,
            failures: Some(self.started.failures),
            endpoint: self.ticket.as_ref().map(|ticket| ticket.member().address().into()),
            error: ending.error.clone(),
        }
    }
}

fn failure(error: impl ToString) -> Ending {
    Ending { error: Some(error.to_string().into()), ..Outcome::Failed.into() }
}

impl<'a, W: World<'a>> Driver<'a, '_, W> {
    pub(super) fn start(&mut self, started: Started) -> Result<(), Error> {
        let id = self.next_flight;
        if id == MAX_RUNS {
            return Err(Error::TooManyRuns { at: self.elapsed, limit: MAX_RUNS });
        }
        self.next_flight += 1;
        let flight = Flight {
            script: self.world.script(&started.key, self.elapsed),
            started,
            start: self.elapsed,
            takes_done: 0,
            progress: (self.elapsed, Duration::ZERO),
            next_step: None,
            waits_in_place: false,
            passes: Vec::new(),
            ticket: None,
            ending: None,
        };
        self.advance(id, flight)
    }

    pub(super) fn schedule(&mut self, id: FlightId, at: Duration) {
        if let Some(flight) = self.flights.get_mut(&id) {
            flight.next_step = Some(at);
            self.steps.push(Reverse((at, id)));
        }
    }

    pub(super) fn step(&mut self, id: FlightId) -> Result<(), Error> {
        if self.flights.get(&id).is_none_or(|flight| flight.next_step != Some(self.elapsed)) {
            return Ok(());
        }
        let mut flight = self.flights.remove(&id).expect("it was there a moment ago");
        match flight.ending.take() {
            Some(ending) => {
                if self.can_cancel() {
                    self.ended_runs.insert(id, flight.as_run(self.elapsed, &ending));
                    self.tell_of_ended_runs()?;
                }
                self.finish(flight, ending);
            }
            None => self.advance(id, flight)?,
        }
        Ok(())
    }

    fn can_cancel(&self) -> bool {
        !self.config.cancel_on.is_empty()
    }

    /// Has the run of `key` end in the next round of this instant.
    pub(super) fn cancel(&mut self, key: &str) {
        let Some((&id, flight)) = self.flights.iter_mut().find(|(_, flight)| flight.started.key == key)
        else {
            return;
        };
        flight.ending = Some(Outcome::Cancelled.into());
        if std::mem::take(&mut flight.waits_in_place) {
            self.ledger.forget(self.now, &Caller::Task(id));
        }
        self.schedule(id, self.elapsed);
    }

    fn advance(&mut self, id: FlightId, mut flight: Flight<'a>) -> Result<(), Error> {
        let next = self.follow_script(id, &mut flight);
        let next = self.within_timeout(flight.start, next);
        let next_step = match next {
            Next::StepAt(at) => Some(at),
            Next::WaitInPlace => None,
            Next::EndAt(at, ending) => {
                if flight.waits_in_place {
                    self.ledger.forget(self.now, &Caller::Task(id));
                }
                if !self.can_cancel() {
                    self.tell_of(&flight.as_run(at, &ending))?;
                }
                flight.ending = Some(ending);
                Some(at)
            }
        };
        flight.next_step = next_step;
        self.steps.extend(next_step.map(|at| Reverse((at, id))));
        self.flights.insert(id, flight);
        self.wake_the_admitted();
        Ok(())
    }

    /// Makes the takes that are due, and after the last of them picks an endpoint.
    fn follow_script(&mut self, id: FlightId, flight: &mut Flight<'a>) -> Next {
        while let Some(take) = flight.script.calls.get(flight.takes_done) {
            if flight.reaches(take.after) > self.elapsed {
                return Next::StepAt(flight.reaches(take.after));
            }
            let caller =
                if take.waits { Caller::Task(id) } else { Caller::Key(ACCOUNT, flight.started.key.clone()) };
            let rank = Rank { priority: flight.started.priority, group: flight.started.group.clone() };
            let taken = self.take(&caller, &rank, take);
            self.ledger.set_rank(&caller, &rank);
            flight.waits_in_place = take.waits && taken.as_ref().is_err_and(TakeError::is_refusal);
            if take.waits {
                self.ledger.settle(self.now, &caller, flight.waits_in_place);
            }
            match taken {
                Ok(pass) => flight.passes.extend(pass),
                Err(_) if flight.waits_in_place => return Next::WaitInPlace,
                Err(error) if error.is_refusal() => {
                    return Next::EndAt(self.elapsed, Outcome::Deferred.into());
                }
                Err(error) => {
                    self.troubles.note("a take failed", self.elapsed, &error);
                    return Next::EndAt(self.elapsed, failure(error));
                }
            }
            (flight.takes_done, flight.progress) = (flight.takes_done + 1, (self.elapsed, take.after));
        }
        if let Some(pool) = &mut self.pool {
            match pool.pick(self.now, &mut Call::new().hash_key(flight.started.key.as_str())) {
                Ok(ticket) => flight.ticket = Some(ticket),
                Err(error) => return Next::EndAt(self.elapsed, failure(error)),
            }
        }
        Next::EndAt(flight.reaches(flight.script.takes), flight.script.ending.clone())
    }

    fn take(&mut self, caller: &Caller, rank: &Rank, take: &Take) -> Result<Option<Pass>, TakeError> {
        let is_limited = |name| !self.stage.grants_unknown_quotas || self.config.quotas.contains_key(name);
        let limited = take.quotas.iter().filter(|quota| is_limited(quota.parts().0));
        let mut limited = limited.map(|quota| rank.claim(quota.clone())).peekable();
        let pass = limited
            .peek()
            .is_some()
            .then(|| self.ledger.take(self.now, Some(caller), limited))
            .transpose()?;
        self.tally.granted(self.elapsed, &take.quotas);
        Ok(pass)
    }

    /// A run that is done exactly at its timeout has not timed out.
    fn within_timeout(&self, start: Duration, next: Next) -> Next {
        let Some(timeout) = self.config.timeout else { return next };
        let deadline = start + timeout;
        match next {
            Next::StepAt(at) | Next::EndAt(at, _) if at <= deadline => next,
            Next::WaitInPlace if self.elapsed < deadline => Next::StepAt(deadline),
            _ => Next::EndAt(deadline, failure(format_args!("timed out after {}", exact(timeout)))),
        }
    }

    fn finish(&mut self, flight: Flight<'a>, ending: Ending) {
        let (key, deferred) = (flight.started.key.clone(), ending.outcome == Outcome::Deferred);
        if let (Some(pool), Some(ticket)) = (&mut self.pool, flight.ticket) {
            if let Some(hint) = ending.hint {
                pool.rest(self.now, &ticket, ending.outcome, hint);
            }
            pool.finish(self.now, ticket, Some(ending.outcome));
        }
        for (after, news) in flight.script.echoes.iter().filter(|_| ending.outcome.is_conclusive()) {
            self.echoes_made += 1;
            self.echoes.insert((self.elapsed + *after, self.echoes_made), (key.clone(), news.clone()));
        }
        let report = Report { outcome: ending.outcome, hint: ending.hint, error: ending.error.clone() };
        self.engine.handle_finish(self.now, flight.started, &ending);
        for pass in flight.passes {
            self.ledger.report(self.now, pass, Some(&report));
        }
        self.ledger.settle(self.now, &Caller::Key(ACCOUNT, key), deferred);
        self.wake_the_admitted();
    }

    fn tell_of(&mut self, run: &Run) -> Result<(), Error> {
        self.tally.run(run);
        (self.on_run)(run).continue_value().ok_or(Error::Stopped)
    }

    fn tell_of_ended_runs(&mut self) -> Result<(), Error> {
        let oldest_in_flight = self.flights.keys().min().copied().unwrap_or(FlightId::MAX);
        while let Some(run) = self.ended_runs.first_entry().filter(|run| *run.key() < oldest_in_flight) {
            let run = run.remove();
            self.tell_of(&run)?;
        }
        Ok(())
    }

    /// The runs that still had takes to make, or could still be cancelled, when the clock stopped.
    pub(super) fn tell_of_undecided_runs(&mut self) -> Result<(), Error> {
        for (id, flight) in std::mem::take(&mut self.flights) {
            let scripted_end = flight.reaches(flight.script.takes).max(self.elapsed);
            let run = match (&flight.ending, flight.next_step) {
                (Some(_), _) if !self.can_cancel() => continue,
                (Some(ending), Some(end)) => flight.as_run(end, ending),
                _ if flight.waits_in_place => flight.as_run(scripted_end, &Outcome::Deferred.into()),
                _ => flight.as_run(scripted_end, &flight.script.ending),
            };
            self.ended_runs.insert(id, run);
        }
        self.tell_of_ended_runs()
    }
}
