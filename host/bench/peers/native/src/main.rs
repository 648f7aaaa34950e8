//! usage: peer-native DECISIONS

include!(concat!(env!("OUT_DIR"), "/policy.rs"));

fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::hint::black_box;

    use paceline_policy::{Outcome, testing};

    let decisions: u32 = std::env::args().nth(1).ok_or("usage: peer-native DECISIONS")?.parse()?;
    let settings = r#"{ "retry_budget": { "every": "0s" } }"#;
    let (policy, mut context) = (testing::backoff::<Exponential>(settings)?, Context::fake());
    let run = Finished::new(testing::START, Outcome::Failed)
        .with_failures(3)
        .with_last_delay(Span::from_millis(10));
    let began = std::time::Instant::now();
    for _ in 0..decisions {
        black_box(black_box(&policy).after_run(black_box(&run), &mut context));
    }
    println!("{:?}", began.elapsed() / decisions);
    Ok(())
}
