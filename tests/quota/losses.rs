//! A quota in a store stays spent, and no more than that, through changes and losses of data.

use paceline::quota::{Quota, Quotas};
use paceline::{Builder, Controller, State};
use paceline_test_support::in_repository;

use crate::store::{assert_refused, get, until};
use crate::support::{SECOND, api, bucket, config, quotas, status, table};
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

#[tokio::test]
async fn going_back_to_a_store_charges_only_the_calls_made_meanwhile() {
    let (first, second) = (Valkey::start(), Valkey::start());
    let moved = quotas(&each_subject(6, &first));
    for (valkey, calls) in [(&first, 2), (&second, 1), (&first, 1), (&second, 0), (&first, 0)] {
        moved.apply(&config(&each_subject(6, valkey))).unwrap();
        spend(&moved, api(), calls).await;
    }
    assert_left(&moved, api(), 2).await;
}

#[tokio::test]
async fn a_process_that_has_never_taken_learns_of_the_fleets_calls() {
    let valkey = Valkey::start();
    let policy_file = window("count = 3, per = '1d'");
    let standby = quotas(&(policy_file.clone() + &valkey.store()));
    until("a connection", || status(&standby).store.unwrap().healthy).await;
    spend(&quotas(&(policy_file.clone() + &valkey.store())), api(), 2).await;
    // It looks once a second, so the second look from now on began after the last call.
    for _ in 0..2 {
        valkey.command::<()>("CONFIG RESETSTAT");
        until("its next look", || valkey.command::<String>("INFO commandstats").contains("mget")).await;
    }
    standby.apply(&config(&policy_file)).unwrap();
    assert_eq!((0..9).filter(|_| standby.take(api()).is_ok()).count(), 1);
}

/// A controller that resumes from `state`, and so has another process's history.
async fn resumed(policy_file: &str, state: Option<State>) -> Controller {
    let builder = Controller::builder("test").config(config(policy_file)).quotas(Quotas::new());
    state.into_iter().fold(builder, Builder::state).build().await.unwrap()
}

#[tokio::test]
async fn saved_grants_are_put_back_once_however_often_they_are_restored_and_the_store_is_lost() {
    let valkey = Valkey::start();
    let first = resumed(&bucket("api", "1d", 9), None).await.handle();
    spend(first.quotas(), api(), 2).await;
    let state = first.save().await;

    let witness = quotas(&each_subject(6, &valkey));
    for loses in [false, false, true, true] {
        let life = resumed(&each_subject(6, &valkey), Some(state.clone())).await.handle();
        spend(life.quotas(), api(), 0).await;
        spend(&witness, api(), 0).await;
        if loses {
            valkey.command::<()>("FLUSHALL");
        }
    }
    assert_left(&witness, api(), 4).await;
}

#[tokio::test]
async fn a_restart_puts_back_saved_calls_that_an_older_copy_of_the_store_lacks_even_after_others_have_used_it()
 {
    let mut valkey = Valkey::start();
    let policy_file = each_subject(7, &valkey);
    let first = resumed(&policy_file, None).await;
    spend(first.handle().quotas(), api(), 1).await;
    valkey.command::<()>("SAVE");
    spend(first.handle().quotas(), api(), 2).await;
    let state = first.handle().save().await;
    drop(first);
    valkey.kill();
    valkey.start_again();

    spend(&quotas(&policy_file), api(), 3).await;
    assert_left(resumed(&policy_file, Some(state)).await.handle().quotas(), api(), 1).await;
}

#[tokio::test]
async fn a_call_before_the_restore_adds_to_its_forerunners_and_hides_none_of_a_replicas() {
    let policy_file = window("count = 5, per = '1d'");
    let old = resumed(&policy_file, None).await.handle();
    spend(old.quotas(), api(), 3).await;
    let state = old.save().await;
    let left = |quotas: &Quotas| (0..9).filter(|_| quotas.take(api()).is_ok()).count();

    let early = quotas(&policy_file);
    spend(&early, api(), 1).await;
    let successor = Controller::builder("test").config(config(&policy_file)).quotas(early.clone());
    let _successor = successor.state(state.clone()).build().await.unwrap();
    assert_eq!(left(&early), 1);

    let standby = resumed(&policy_file, None).await.handle();
    spend(standby.quotas(), api(), 1).await;
    standby.restore(state).await;
    assert_eq!(left(standby.quotas()), 2);
}

/// Never write this header again: it stands for what fleets have in their stores. It has three calls under the
/// policy below, whose window is a century.
fn with_header_of_format_1() -> (Valkey, String) {
    let valkey = Valkey::start();
    let header = std::fs::read(in_repository("tests/quota/format-1.header")).unwrap();
    let mut connection = redis::Client::open(("127.0.0.1", valkey.port)).unwrap().get_connection().unwrap();
    redis::cmd("SET").arg("paceline:all:api").arg(header).exec(&mut connection).unwrap();
    let policy_file = window("count = 5, per = '36500d'") + &valkey.store();
    (valkey, policy_file)
}

#[tokio::test]
async fn the_calls_in_a_header_of_format_1_count_under_its_policy_and_the_next() {
    let (valkey, policy_file) = with_header_of_format_1();
    let upgraded = quotas(&policy_file);
    spend(&upgraded, api(), 1).await;
    upgraded.apply(&config(&(bucket("api", "1d", 6) + &valkey.store()))).unwrap();
    assert_left(&upgraded, api(), 2).await;
}

#[tokio::test]
async fn the_loss_of_a_header_of_format_1_gives_no_fresh_budget() {
    let (valkey, policy_file) = with_header_of_format_1();
    let upgraded = quotas(&policy_file);
    assert_left(&upgraded, api(), 2).await;
    valkey.command::<()>("FLUSHALL");
    assert!(tokio::time::timeout(SECOND * 4, upgraded.wait_for(api())).await.is_err());
}
