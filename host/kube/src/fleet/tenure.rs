//! One replica's time with one shard.

use std::future::pending;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::Fleet;
use super::checkpoint::Checkpoints;
use super::fence::Fence;
use super::saved::SavedState;

/// How long a shutdown waits for the API server, at each of its steps.
pub(super) const FAREWELL: Duration = Duration::from_secs(20);

/// Works on a shard until `ended`, which cancels its runs, or until they have finished after a shutdown. Then it
/// saves the shard's state.
pub(super) async fn serve(fleet: &Fleet, shard: usize, fence: &Fence, ended: &CancellationToken) {
    // Set once the keys are restored. A save before that would wipe the state out.
    let mut restored = None;
    let work = async {
        if fleet.save_every.is_none() {
            fleet.ownership.gain(shard, fence.clone(), None, None).await;
            return pending::<()>().await;
        }
        let (saved, state) = SavedState::claim(fleet.replica.clone(), shard, fence).await;
        let (checkpoints, mut requests) = Checkpoints::new();
        let mut charges = fleet.snapshots.charges();
        fleet
            .ownership
            .gain(shard, fence.clone(), state, saved.holders_keep_dying().then_some(checkpoints))
            .await;
        let saved = restored.insert(saved);
        loop {
            let mut waiting_runs = Vec::new();
            let mut snapshot = tokio::select! {
                state = fleet.snapshots.next(shard) => Some(state),
                Ok(()) = charges.changed() => None,
                1.. = requests.recv_many(&mut waiting_runs, usize::MAX) => None,
            };
            loop {
                let state = match snapshot.take() {
                    Some(state) => state,
                    None => fleet.snapshots.at_once(shard).await,
                };
                if saved.save(state).await {
                    break;
                }
            }
            drop(waiting_runs);
        }
    };
    let is_drained = tokio::select! {
        biased;
        () = ended.cancelled() => false,
        () = fleet.ownership.drained(shard) => true,
        () = work => false,
    };

    // A drained shard's keys can stay in the controller, which spares a search of all the keys for each shard.
    let handed_over = if is_drained { None } else { Some(fleet.ownership.give_up(shard).await) };
    let Some(mut saved) = restored else { return };
    let state = match handed_over {
        Some(state) => state,
        None => fleet.snapshots.at_once(shard).await,
    };
    let patience = async {
        fleet.shutdown.cancelled().await;
        tokio::time::sleep(FAREWELL).await;
    };
    tokio::select! {
        () = saved.save_through_outage(state) => {}
        () = patience => warn!("shutting down without a last save of shard {shard}, which took over {FAREWELL:?}"),
    }
}
