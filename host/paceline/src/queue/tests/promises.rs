//! Random events, outcomes, swaps and restarts, under a judge whose answers are random too.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::model::Scope;
use crate::queue::{SPACING, SavedKey};

struct Whimsy {
    random: Rng,
    accepted: bool,
    /// In the end it lets everything run and sets no timer, so that the queue can drain.
    is_calm: bool,
}

impl Whimsy {
    fn span(&mut self) -> Duration {
        let spans = [Duration::ZERO, Duration::from_micros(10), SECOND, SECOND * 300, Duration::MAX];
        self.random.choice(spans).unwrap()
    }

    fn priority(&mut self) -> Priority {
        self.random.choice([Priority::Low, Priority::Normal, Priority::High]).unwrap()
    }
}

impl Judge for Whimsy {
    fn on_event(&mut self, _: About<'_>, arrival: &Arrival) -> Option<Plan> {
        self.accepted = self.random.u8(..5) > 0 && !self.is_calm;
        let urgency = self.random.choice([Urgency::Wait, Urgency::Early, Urgency::Fresh]).unwrap();
        let (due, priority) = (arrival.now + self.span(), self.priority());
        self.accepted.then(|| Plan {
            due,
            urgency,
            priority,
            absorbs_repeats: self.random.bool(),
            hastens: self.random.bool(),
        })
    }

    fn admit(&mut self, _: About<'_>, start: &Start) -> Option<Pause> {
        let scope = self.random.choice([Scope::Key, Scope::Group, Scope::All]).unwrap();
        let (wake_on_finish, wake_on_event) = (self.random.bool(), self.random.bool());
        let pause = Pause { scope, until: start.now + self.span(), wake_on_finish, wake_on_event };
        (!self.is_calm && self.random.u8(..5) == 0).then_some(pause)
    }

    fn on_finish(&mut self, _: About<'_>, _: &FinishedRun) {}

    fn after_run(&mut self, _: About<'_>, _: &FinishedRun) -> Option<Timer> {
        (!self.is_calm && self.random.bool()).then(|| Timer {
            gives_up: self.random.u8(..4) == 0,
            earliest: self.random.bool().then(|| self.span()),
            ..Timer::new(self.span(), self.priority())
        })
    }

    fn take_advances(&mut self) -> u32 {
        self.random.choice([0, 0, 1, u32::MAX]).unwrap()
    }

    fn replay(&mut self, about: About<'_>, run: &FinishedRun, _: Option<Timer>) -> Option<Timer> {
        self.after_run(about, run)
    }
}

struct World {
    queue: Queue,
    judge: Whimsy,
    now: Instant,
    /// Each with whether it serves an accepted event.
    running: Vec<(Started, bool)>,
    /// Keys with an accepted event that no run has started after.
    owed: BTreeSet<String>,
    last_starts: BTreeMap<String, Instant>,
}

fn key(number: usize) -> String {
    format!("{}/{number}", number % 3)
}

impl World {
    fn act(&mut self) {
        let random = &mut self.judge.random.fork();
        let (key, now) = (key(random.usize(..8)), self.now);
        let id = self.queue.find(&key);
        match random.u8(..20) {
            0..6 => {
                let causes = [Cause::Listed, Cause::Changed, Cause::Status, Cause::Related, Cause::Deleted];
                let event =
                    Event::new(&key, random.choice(causes).unwrap()).version(random.u8(..2).to_string());
                self.judge.accepted = false;
                self.queue.handle_event(now, event, &mut self.judge).unwrap();
                self.owed.extend(self.judge.accepted.then_some(key));
            }
            6..11 if !self.running.is_empty() => {
                use Outcome::*;
                let outcomes = [Succeeded, Failed, Throttled, Deferred, Cancelled];
                let hint = random.bool().then(|| self.judge.span());
                let ending =
                    Ending { hint, gone: random.u8(..9) == 0, ..random.choice(outcomes).unwrap().into() };
                self.finish(random.usize(..self.running.len()), &ending);
            }
            11 => id.into_iter().for_each(|id| self.queue.handle_grant(now, id)),
            12 => id.into_iter().for_each(|id| self.queue.release(now, id)),
            13 => self.swap(),
            14 => self.restart(random.bool()),
            _ => self.now = now + self.judge.span().min(MAX_DELAY / 2),
        }
    }

    fn finish(&mut self, index: usize, ending: &Ending) {
        let (started, serves_event) = self.running.swap_remove(index);
        self.owed.extend((serves_event && !ending.outcome.is_conclusive()).then(|| started.key.to_string()));
        self.queue.handle_finish(self.now, started, ending, &mut self.judge);
    }

    fn ids(&self) -> Vec<u32> {
        self.queue.next_batch(&mut Cursor::default())
    }

    fn failures(&self) -> BTreeMap<String, u32> {
        let failures =
            self.ids().into_iter().map(|id| (self.queue.key(id).into(), self.queue.view(id).failures));
        failures.filter(|(key, _): &(String, _)| self.queue.is_live(self.queue.find(key).unwrap())).collect()
    }

    fn swap(&mut self) {
        let before = self.failures();
        self.queue.handle_new_dedup();
        self.queue.handle_new_limit();
        self.queue.handle_new_backoff();
        self.ids().into_iter().for_each(|id| self.queue.revisit(self.now, id, &mut self.judge));
        assert_eq!(self.failures(), before, "a swap keeps keys and counts");
    }

    fn restart(&mut self, is_crash: bool) {
        let before = self.failures();
        let saved: Vec<_> = self.ids().into_iter().map(|id| self.queue.save(self.now, id)).collect();
        let saved: Vec<SavedKey> = postcard::from_bytes(&postcard::to_stdvec(&saved).unwrap()).unwrap();
        self.queue = Queue::new(MAX_DELAY, usize::MAX);
        let serving: BTreeMap<_, _> = self.running.drain(..).map(|(run, serves)| (run.key, serves)).collect();
        for saved in saved {
            let started = self.queue.restore(self.now, saved, true, &mut self.judge);
            self.running.extend(started.map(|started| (serving[&started.key], started)).map(|(a, b)| (b, a)));
        }
        assert_eq!(
            (self.failures(), self.running.len()),
            (before, serving.len()),
            "a restart keeps them too"
        );
        for (started, serves_event) in self.running.extract_if(.., |_| is_crash) {
            self.owed.extend(serves_event.then(|| started.key.to_string()));
            self.queue.handle_abort(self.now, started);
        }
    }

    fn fill_workers(&mut self) {
        while self.queue.poll_timeout().is_some_and(|timeout| timeout <= self.now) {
            self.queue.handle_timeout(self.now);
        }
        while self.running.len() < 3
            && let Some(started) = self.queue.poll_start(self.now, &mut self.judge)
        {
            assert!(self.running.iter().all(|(other, _)| other.key != started.key), "it runs twice at once");
            let last_start = self.last_starts.insert(started.key.to_string(), self.now);
            assert!(last_start.is_none_or(|last| self.now - last >= SPACING), "its starts are too close");
            let serves_event = self.owed.remove(started.key.as_str());
            self.running.push((started, serves_event));
        }
        assert_eq!(self.queue.counts().running, self.running.len());
        for &(at, id) in self.queue.advanceable.keys() {
            assert_eq!(self.queue.keys[id].timer, Some(at), "a timer that has gone can be advanced");
        }
    }

    fn drain(&mut self) {
        self.judge.is_calm = true;
        let deadline = self.now + MAX_DELAY + SECOND;
        loop {
            while !self.running.is_empty() {
                self.finish(0, &Outcome::Succeeded.into());
            }
            self.fill_workers();
            match self.queue.poll_timeout() {
                _ if !self.running.is_empty() => {}
                Some(timeout) => self.now = self.now.max(timeout),
                None => break,
            }
            assert!(self.now < deadline, "something waits for longer than max_delay");
        }
    }
}

#[test]
fn the_promises_hold_whatever_the_policies_say() {
    for seed in 0..500 {
        let judge = Whimsy { random: Rng::with_seed(seed), accepted: false, is_calm: false };
        let (running, owed, last_starts) = Default::default();
        let queue = Queue::new(MAX_DELAY, usize::MAX);
        let mut world = World { queue, judge, now: at(0), running, owed, last_starts };
        println!("seed {seed}");
        for _ in 0..300 {
            world.act();
            world.fill_workers();
        }
        world.drain();
        assert_eq!(world.owed, BTreeSet::new(), "every accepted event is served");

        for number in 0..8 {
            world
                .queue
                .handle_event(world.now, Event::new(key(number), Cause::Deleted), &mut world.judge)
                .unwrap();
        }
        world.drain();
        assert_eq!(world.queue.counts(), Default::default(), "deleted keys are forgotten");
        assert_eq!((world.queue.line.groups.len(), world.queue.poll_timeout()), (0, None));
        assert!(world.queue.advanceable.is_empty());
    }
}
