//! The thread that talks to one quota's store. It waits for the network with no lock held.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::clock::Timing;
use super::decide::{Decision, decide};
use super::server::Server;
use super::{Batch, Decided, RemoteId};
use crate::config::StoreUrl;
use crate::quota::live::Shared;

/// After this many lost races in a row, a process asks the others to stand back.
const PATIENT_TRIES: u32 = 3;
/// They do so for twice as long as its try took, within these bounds. Putting back many subjects is slow.
const TURN: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
/// A store that takes no commit in this many tries counts as away.
const MOST_TRIES: u32 = 200;

/// Starts the thread. It ends when the quota is gone, or has another store.
pub(in crate::quota) fn spawn(shared: &Arc<Shared>, id: RemoteId, name: &SmolStr, url: &StoreUrl) {
    let worker = Worker { shared: shared.clone(), id, name: name.clone(), server: Server::new(url, name) };
    if let Err(error) = std::thread::Builder::new().name("paceline-store".into()).spawn(|| worker.run()) {
        let problem = format!("no thread could be started for it: {error}");
        shared.with(|state, now| state.ledger.end_exchange(now, (name, id), Batch::default(), Err(problem)));
    }
}

struct Worker {
    shared: Arc<Shared>,
    id: RemoteId,
    name: SmolStr,
    server: Server,
}

impl Worker {
    fn run(mut self) {
        while let Some(batch) = self.next_batch() {
            let result = self.exchange(&batch);
            self.shared
                .with(|state, now| state.ledger.end_exchange(now, (&self.name, self.id), batch, result));
        }
    }

    fn next_batch(&self) -> Option<Batch> {
        let mut state = self.shared.state.lock();
        while !state.closed {
            let now = state.now();
            let book = state.ledger.stored_book(&self.name, self.id)?;
            let remote = book.remote.as_mut()?;
            let due = remote.due(now, &book.holds);
            if due <= now {
                return Some(remote.begin(&book.holds, &book.history));
            }
            self.shared.changed.wait_for(&mut state, due - now);
        }
        None
    }

    fn exchange(&mut self, batch: &Batch) -> Result<Decided, String> {
        let mut places = batch.places();
        for tries in 0..MOST_TRIES {
            places.sort();
            places.dedup();
            let was_connected = self.server.is_connected();
            let sent = self.shared.state.lock().now();
            let snapshot = match self.server.read(&places) {
                // Servers close idle connections, and that is no outage.
                Err(_) if was_connected && tries == 0 => continue,
                result => result?,
            };
            let decision = {
                let mut state = self.shared.state.lock();
                let timing = Timing { sent, received: state.now() };
                let book = state.ledger.stored_book(&self.name, self.id).ok_or("the quota is gone")?;
                decide(book, batch, &snapshot, timing)?
            };
            match decision {
                Decision::Needs(more) => places.extend(more),
                Decision::Unchanged(decided) => return Ok(decided),
                Decision::Commit(writes, decided) => {
                    let took = self.shared.state.lock().now() - sent;
                    let turn = (tries >= PATIENT_TRIES).then(|| (took * 2).clamp(TURN.0, TURN.1));
                    if self.server.commit(&snapshot, &writes, self.id, turn.unwrap_or_default())? {
                        return Ok(decided);
                    }
                    self.count_conflict();
                    // The first retries come at once. The later ones may be waiting for another's turn.
                    if tries > PATIENT_TRIES {
                        std::thread::sleep(Duration::from_micros(fastrand::u64(
                            ..500 * u64::from(tries.min(20)),
                        )));
                    }
                }
            }
        }
        Err(format!("other processes came first {MOST_TRIES} times in a row"))
    }

    fn count_conflict(&self) {
        let mut state = self.shared.state.lock();
        if let Some(remote) =
            state.ledger.stored_book(&self.name, self.id).and_then(|book| book.remote.as_mut())
        {
            remote.count_conflict();
        }
    }
}
