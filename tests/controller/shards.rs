use paceline::{Cause, Done, Run};
use tokio::time::sleep;

use crate::harness::*;

async fn reconcile(run: Run) -> Verdict {
    if run.key().ends_with("slow") {
        sleep(SECOND * 500).await;
        return Ok(Done::ok());
    }
    fail(run).await
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_handed_over_keep_their_counts_and_their_unfinished_runs() {
    let first = Live::start(builder(TEN_SECOND_BACKOFF), reconcile).await;
    ["a/failing", "a/slow", "b/slow"].into_iter().for_each(|key| first.send(key, Cause::Created));
    first.until(35).await;
    let handed_over = first.handle.assign(|key| key.starts_with("b/")).await;
    first.send("a/late", Cause::Created);
    let keys = first.handle.status().keys;
    assert_eq!((handed_over.len(), keys.total, keys.running), (2, 1, 1));

    let second = Live::start(builder(TEN_SECOND_BACKOFF), reconcile).await;
    second.handle.restore(handed_over).await;
    second.until(50).await;
    assert_eq!(first.runs(), 5);
    assert_eq!(second.starts("a/slow"), [0]);
    assert_eq!(second.handle.explain("a/failing").unwrap().failures, 4);
    assert_eq!(second.handle.explain("a/slow").unwrap().failures, 0);
}
