//! Quotas with no controller.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use paceline::Outcome;
use paceline::quota::{Quota, Quotas};
use paceline_test_support::PATIENCE;
use tokio::time::{Instant, timeout};

use crate::support::{SECOND, api, assert_says, bucket, config, quotas, status, table};

#[tokio::test(start_paused = true)]
async fn those_who_wait_in_place_are_served_in_order() {
    let (quotas, start) = (quotas(&bucket("api", "10s", 2)), Instant::now());
    let waits =
        (0..5).map(|_| quotas.wait_for(api()).map(|permit| permit.map(|_| start.elapsed().as_secs())));
    assert_eq!(join_all(waits).await, [Ok(0), Ok(0), Ok(10), Ok(20), Ok(30)]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_cancelled_costs_nothing_even_after_its_turn_has_come() {
    let quotas = quotas(&bucket("api", "10s", 1));
    drop(quotas.take(api()).unwrap());
    assert!(timeout(SECOND, quotas.wait_for(api())).await.is_err());
    assert_eq!(status(&quotas).waiting, 0);

    let mut wait = Box::pin(quotas.wait_for(api()));
    assert!((&mut wait).now_or_never().is_none());
    tokio::time::sleep(SECOND * 10).await;
    assert_eq!(status(&quotas).held, 1);
    drop(wait);
    assert!(quotas.take(api()).is_ok());
    assert_eq!((status(&quotas).granted, status(&quotas).waiting), (2, 0));
}

#[test]
fn a_dropped_permit_is_no_longer_out_and_reports_nothing() {
    let chain = "[[quota.api]]\npolicy = 'rate'\nsettings = { max_running_per_group = 1 }\n\
                 [[quota.api]]\npolicy = 'breaker'\nsettings = { failures = 1, open_for = '1h' }\n";
    let quotas = quotas(chain);
    let permit = quotas.take(api()).unwrap();
    assert!(quotas.take(api()).unwrap_err().is_refusal());
    drop(permit);
    quotas.take(api()).unwrap().report(Outcome::Failed, None);
    assert!(quotas.take(api()).unwrap_err().is_refusal());
    assert_eq!(status(&quotas).in_use, 0);
}

#[test]
fn the_shared_quotas_outlive_a_runtime_and_do_not_need_it_to_be_running() {
    Quotas::shared().apply(&config(&bucket("outlives", "20ms", 1))).unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let wait_thrice = || async {
        for _ in 0..3 {
            timeout(PATIENCE, Quotas::shared().wait_for(Quota::named("outlives"))).await.unwrap().unwrap();
        }
    };
    runtime().block_on(wait_thrice());
    let idle = runtime();
    idle.block_on(wait_thrice());
    runtime().block_on(wait_thrice());
}

#[test]
fn threads_that_race_get_exactly_the_budget() {
    let quotas = quotas(&table("api", "window", "count = 500, per = '1d'"));
    let admitted: usize = std::thread::scope(|scope| {
        let race = || (0..300).filter(|_| quotas.take(api()).is_ok()).count();
        [(); 4].map(|()| scope.spawn(race)).into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(admitted, 500);
}

#[tokio::test]
async fn bad_requests_are_errors_that_name_the_cause() {
    let quotas = quotas(&bucket("api", "1s", 5));
    let error = |wants: Vec<Quota>| {
        timeout(Duration::ZERO, quotas.wait_for(wants)).map(|taken| taken.unwrap().unwrap_err())
    };
    assert_says(error(vec![Quota::named("a\x1b[2J")]).await, r#"no quota "a\u{1b}[2J"; the quotas are api"#);
    assert_says(
        error(vec![api().cost(6)]).await,
        r#"quota "api" can never admit a cost of 6: a cost of 6 is above the `overall` burst of 5"#,
    );
    assert_says(error(vec![api().subject("x".repeat(5000))]).await, "has 5000 bytes; the limit is 4096");
    assert_says(quotas.take(std::iter::repeat(api())).unwrap_err(), "at most 256 quotas");
    assert_says(Quotas::new().take(api()).unwrap_err(), "no policy file has a [quota.NAME] table");
    assert!(quotas.take([]).is_ok());
    assert_eq!(status(&quotas).granted, 0);
}
