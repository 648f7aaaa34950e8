//! A quota in a store stays spent, and no more than that, through changes and losses of data.

use paceline::quota::{Quota, Quotas};

use crate::store::{assert_refused, get, until};
use crate::support::{api, bucket, config, quotas, status, table};
use crate::valkey::Valkey;

fn window(settings: &str) -> String {
    table("api", "window", settings)
}

fn each_subject(count: u32, valkey: &Valkey) -> String {
    window(&format!("count = {count}, per = '1d', scope = 'key'")) + &valkey.store()
}

/// Takes so many, and returns once the store has heard of them all.
async fn spend(quotas: &Quotas, want: Quota, count: usize) {
    for _ in 0..count {
        get(quotas, want.clone()).await;
    }
    // A take that costs nothing goes to the store behind them.
    get(quotas, api().cost(0)).await;
}

async fn assert_left(quotas: &Quotas, want: Quota, count: usize) {
    spend(quotas, want.clone(), count).await;
    assert_refused(quotas, want).await;
}

#[tokio::test]
async fn a_new_process_with_another_policy_is_charged_with_the_fleets_calls() {
    let valkey = Valkey::start();
    let old = quotas(&(window("count = 5, per = '1h'") + &valkey.store()));
    spend(&old, api().subject("a"), 3).await;

    let per_key = table("api", "rate", "per_key = { every = '1h', burst = 4 }");
    assert_left(&quotas(&(per_key + &valkey.store())), api().subject("a"), 1).await;
    assert_left(&old, api().subject("b"), 1).await;
}

#[tokio::test]
async fn a_quota_keeps_its_calls_on_the_way_into_a_store_into_another_and_out() {
    let (first, second) = (Valkey::start(), Valkey::start());
    let moved = quotas(&bucket("api", "1d", 7));
    spend(&moved, api(), 2).await;
    moved.apply(&config(&(bucket("api", "1d", 7) + &first.store()))).unwrap();
    spend(&moved, api(), 1).await;
    spend(&quotas(&(bucket("api", "1d", 7) + &first.store())), api(), 1).await;
    spend(&moved, api(), 1).await;
    moved.apply(&config(&(bucket("api", "1d", 7) + &second.store()))).unwrap();
    spend(&moved, api(), 1).await;
    moved.apply(&config(&bucket("api", "1d", 7))).unwrap();
    assert_eq!((0..9).filter(|_| moved.take(api()).is_ok()).count(), 1);
}

#[tokio::test]
async fn after_a_total_loss_each_subject_has_what_it_had_left_even_for_a_process_that_is_new() {
    let valkey = Valkey::start();
    let fleet = [(); 2].map(|()| quotas(&each_subject(3, &valkey)));
    spend(&fleet[0], api().subject("a"), 3).await;
    spend(&fleet[1], api().subject("b"), 2).await;
    valkey.command::<()>("FLUSHALL");

    let newcomer = quotas(&each_subject(3, &valkey));
    for (subject, left) in [("c", 3), ("b", 1), ("a", 0)] {
        assert_left(&newcomer, api().subject(subject), left).await;
    }
}

#[tokio::test]
async fn lost_calls_whose_process_is_gone_are_charged_to_every_subject() {
    let valkey = Valkey::start();
    spend(&quotas(&each_subject(3, &valkey)), api().subject("a"), 2).await;
    let survivor = quotas(&each_subject(3, &valkey));
    until("a connection", || status(&survivor).store.unwrap().healthy).await;
    valkey.command::<()>("FLUSHALL");
    assert_left(&survivor, api().subject("a"), 1).await;
    assert_left(&survivor, api().subject("b"), 1).await;
}

#[tokio::test]
async fn a_store_that_comes_back_a_few_writes_behind_costs_only_those() {
    let mut valkey = Valkey::start();
    let fleet = [(); 2].map(|()| quotas(&(window("count = 12, per = '1d'") + &valkey.store())));
    spend(&fleet[0], api(), 3).await;
    until("its leases to end", || status(&fleet[0]).held == 0).await;
    valkey.command::<()>("SAVE");
    spend(&fleet[0], api(), 1).await;
    spend(&fleet[1], api(), 2).await;
    valkey.kill();
    valkey.start_again();
    assert_left(&fleet[0], api(), 6).await;
}

#[tokio::test]
async fn a_subject_whose_record_was_evicted_stays_spent() {
    let valkey = Valkey::with(&["--maxmemory-policy", "volatile-lru"]);
    spend(&quotas(&each_subject(3, &valkey)), api().subject("a"), 2).await;
    valkey.command::<()>("CONFIG SET maxmemory 1");
    until("the eviction", || valkey.command::<Vec<String>>("KEYS *") == ["paceline:all:api"]).await;
    valkey.command::<()>("CONFIG SET maxmemory 0");
    assert_left(&quotas(&each_subject(3, &valkey)), api().subject("a"), 1).await;
}

#[tokio::test]
async fn calls_from_the_local_share_are_charged_to_the_store_when_it_is_back() {
    let mut valkey = Valkey::start();
    valkey.kill();
    let share = "fallback = { policy = 'window', settings = { count = 2, per = '1d' } }";
    let quotas = quotas(&(each_subject(3, &valkey) + share));
    get(&quotas, api()).await;
    get(&quotas, api()).await;
    valkey.start_again();
    until("the store", || status(&quotas).store.unwrap().healthy).await;
    assert_left(&quotas, api(), 1).await;
}
