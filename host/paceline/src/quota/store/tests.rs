//! A fleet in virtual time, where its rate does not depend on the machine. tests/quota has the real server.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use smol_str::SmolStr;

use super::clock::Timing;
use super::decide::{Decision, decide};
use super::record::{Place, Snapshot, Writes};
use super::recovery::RECOVERY_PAUSE;
use super::{Batch, Decided};
use crate::config::Config;
use crate::model::{Instant, Outcome};
use crate::policy::Host;
use crate::quota::Quota;
use crate::quota::ledger::{AccountId, Caller, Ledger, Pass, Report};
use crate::quota::rules::Prepared;

const NAME: SmolStr = SmolStr::new_static("api");
const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Server {
    header: Option<Vec<u8>>,
    records: BTreeMap<Place, Vec<u8>>,
    /// How far its clock has been stepped, in seconds.
    step: i64,
}

enum Step {
    Idle,
    Read(Batch, Vec<Place>),
    Commit(Batch, Option<Vec<u8>>, Writes, Box<Decided>),
}

/// It always has keys in line. Each step of an exchange takes a tick, and each call ten.
struct Process {
    ledger: Ledger,
    clock: Instant,
    step: Step,
    /// Keys that wait for a worker, and the tick at which they get one.
    due: VecDeque<(u32, Caller)>,
    out: VecDeque<(u32, Pass)>,
    /// The ticks at which it made its calls.
    calls: Vec<u32>,
}

impl Process {
    fn new(config: &Config, clock: Instant) -> Self {
        let mut ledger = Ledger::new();
        let host = Host::simulated(1, SystemTime::UNIX_EPOCH, clock);
        ledger.apply(clock, AccountId(0), Prepared::new(config, &host).unwrap());
        let due = (0..30).map(|key| (0, Caller::Task(key))).collect();
        Self { ledger, clock, step: Step::Idle, due, out: VecDeque::new(), calls: Vec::new() }
    }

    fn work(&mut self, tick: u32, wait_for_worker: u32) {
        let now = self.clock + TICK * tick;
        if self.ledger.poll_timeout().is_some_and(|at| at <= now) {
            self.ledger.handle_timeout(now);
        }
        while let Some((_, pass)) = self.out.pop_front_if(|(ends, _)| *ends <= tick) {
            self.ledger.report(
                now,
                pass,
                Some(&Report { outcome: Outcome::Succeeded, hint: None, error: None }),
            );
        }
        while let Some(caller) = self.ledger.poll_wake() {
            self.due.push_back((tick + wait_for_worker, caller));
        }
        while let Some((_, caller)) = self.due.pop_front_if(|(starts, _)| *starts <= tick) {
            while let Ok(pass) = self.ledger.take(now, Some(&caller), Quota::named(NAME)) {
                self.calls.push(tick);
                self.out.push_back((tick + 10, pass));
            }
            self.ledger.settle(now, &caller, true);
        }
    }

    fn talk(&mut self, tick: u32, server: &mut Server) {
        let now = self.clock + TICK * tick;
        let (id, ..) = self.ledger.stores().next().unwrap();
        let book = self.ledger.stored_book(&NAME, id).unwrap();
        let remote = book.remote.as_mut().unwrap();
        self.step = match std::mem::replace(&mut self.step, Step::Idle) {
            Step::Idle if remote.due(now, &book.holds) > now => Step::Idle,
            Step::Idle => Step::Read(remote.begin(&book.holds, &book.history), Vec::new()),
            Step::Read(batch, more) => {
                let read = |place: Place| (place.clone(), server.records.get(&place).cloned());
                let snapshot = Snapshot {
                    time: Instant::from_nanos(
                        (1_u64 << 60).saturating_add_signed(server.step * 1_000_000_000),
                    ) + TICK * tick,
                    header: server.header.clone(),
                    records: batch.places().into_iter().chain(more).map(read).collect(),
                    evicted_keys: None,
                };
                match decide(book, &batch, &snapshot, Timing { sent: now - TICK, received: now }).unwrap() {
                    Decision::Needs(more) => Step::Read(batch, more),
                    Decision::Unchanged(decided) => {
                        self.ledger.end_exchange(now, (&NAME, id), batch, Ok(decided));
                        Step::Idle
                    }
                    Decision::Commit(writes, decided) => {
                        Step::Commit(batch, snapshot.header, writes, Box::new(decided))
                    }
                }
            }
            Step::Commit(batch, read, ..) if read != server.header => Step::Read(batch, Vec::new()),
            Step::Commit(batch, _, writes, decided) => {
                server.header = Some(writes.header);
                for (place, bytes, _) in writes.records {
                    server.records.remove(&place);
                    server.records.extend((!bytes.is_empty()).then_some((place, bytes)));
                }
                self.ledger.end_exchange(now, (&NAME, id), batch, Ok(*decided));
                Step::Idle
            }
        };
    }
}

/// Three processes whose clocks are years apart. The last is killed after `kill_at` ticks. Ticks count from the end
/// of the pause with which a new store begins, and `disturb` may change the server at each.
fn fleet(
    policy: &str,
    ticks: u32,
    kill_at: u32,
    wait_for_worker: impl Fn(usize, u32) -> u32,
    disturb: impl Fn(u32, &mut Server),
) -> [Vec<u32>; 3] {
    let text = format!("[quota.api]\nstore = 'redis://127.0.0.1'\n{policy}");
    let config = Config::parse("fleet.toml", text.as_bytes(), &BTreeMap::new()).unwrap();
    let mut fleet = [56, 58, 61].map(|power| Process::new(&config, Instant::from_nanos(1 << power)));
    let mut server = Server::default();
    let pause = RECOVERY_PAUSE.div_duration_f64(TICK) as u32;
    for tick in 0..pause + ticks {
        tick.checked_sub(pause).into_iter().for_each(|tick| disturb(tick, &mut server));
        for (index, process) in fleet.iter_mut().enumerate().take(if tick < pause + kill_at { 3 } else { 2 })
        {
            process.work(tick, wait_for_worker(index, tick));
            process.talk(tick, &mut server);
        }
    }
    fleet.map(|process| process.calls.iter().map(|tick| tick - pause).collect())
}

fn busiest_second(fleet: &[Vec<u32>]) -> usize {
    let calls = fleet.concat();
    calls
        .iter()
        .map(|from| calls.iter().filter(|at| (*from..from + 1000).contains(at)).count())
        .max()
        .unwrap()
}

const WINDOW: &str = "policy = 'window'\nsettings = { count = 50, per = '1s' }";
const BUCKET: &str = "policy = 'rate'\nsettings = { overall = { every = '20ms', burst = 5 } }";

#[test]
fn three_processes_use_nine_tenths_of_their_allowance_evenly_and_so_do_two_after_a_kill() {
    for (policy, most) in [(WINDOW, 50), (BUCKET, 54)] {
        let calls = fleet(policy, 14_000, 7000, |_, _| 1, |_, _| {});
        assert!(busiest_second(&calls) <= most, "{policy}: {}", busiest_second(&calls));
        for (stretch, alive) in [(0..7000, 3), (7000..14_000, 2)] {
            let shares =
                calls.each_ref().map(|calls| calls.iter().filter(|at| stretch.contains(*at)).count());
            assert!(shares.iter().sum::<usize>() >= 350 * 9 / 10, "{policy}: {shares:?}");
            assert!(
                shares[..alive].iter().all(|share| share * alive >= 350 * 7 / 10),
                "{policy}: {shares:?}"
            );
        }
    }
}

#[test]
fn leases_that_are_used_late_or_die_with_their_process_make_no_burst() {
    for (policy, most) in [(WINDOW, 50), (BUCKET, 54)] {
        // The workers of two processes come free all at once, at different times.
        let calls = fleet(
            policy,
            9000,
            4602,
            |index, tick| [1, 1700, 2300].map(|gap| gap - tick % gap)[index],
            |_, _| {},
        );
        assert!(busiest_second(&calls) <= most, "{policy}: {}", busiest_second(&calls));
        assert!(calls[..2].iter().all(|calls| calls.last() > Some(&6700)), "{policy}: {calls:?}");
    }
}

#[test]
fn a_step_of_the_servers_clock_neither_refills_the_quota_nor_stalls_it() {
    for step in [3600, -3600] {
        let disturb = |tick, server: &mut Server| server.step = if tick < 2400 { 0 } else { step };
        let calls = fleet(WINDOW, 6000, u32::MAX / 2, |_, _| 1, disturb);
        assert!(busiest_second(&calls) <= 50, "{step}: {}", busiest_second(&calls));
        assert!(calls.concat().len() >= 250, "{step}: {}", calls.concat().len());
    }
}

#[test]
fn a_fleet_puts_back_what_its_store_loses_even_if_one_process_died_first() {
    let policy = "policy = 'window'\nsettings = { count = 50, per = '5s' }";
    let lose_all = |tick, server: &mut Server| {
        if tick == 1500 {
            *server = Server::default();
        }
    };
    let calls = fleet(policy, 7000, 1400, |_, _| 1, lose_all).concat();
    let within = |ticks: std::ops::Range<u32>| calls.iter().filter(|at| ticks.contains(at)).count();
    assert_eq!((within(0..1400), within(1400..5000), within(5000..7000)), (50, 0, 50));
}

#[test]
fn a_process_that_starts_after_a_step_of_the_servers_clock_finds_no_fresh_budget() {
    let text =
        "[quota.api]\nstore = 'redis://127.0.0.1'\npolicy = 'window'\nsettings = { count = 5, per = '1h' }";
    let config = Config::parse("fleet.toml", text.as_bytes(), &BTreeMap::new()).unwrap();
    let mut server = Server::default();
    let calls = [(0, 0..3000), (7200, 3000..6000)].map(|(step, ticks)| {
        let mut process = Process::new(&config, Instant::from_nanos(1 << 58));
        server.step = step;
        for tick in ticks {
            process.work(tick, 1);
            process.talk(tick, &mut server);
        }
        process.calls.len()
    });
    assert_eq!(calls, [5, 0]);
}
