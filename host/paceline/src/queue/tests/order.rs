use super::*;

const LEVELS: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];

fn add(bench: &mut Bench, key: &str, priority: Priority) {
    bench.plan(Event::new(key, Cause::Changed), Urgency::Early, priority);
}

fn drain(bench: &mut Bench) -> Vec<String> {
    std::iter::from_fn(|| bench.start()).map(|started| started.key.into()).collect()
}

#[test]
fn groups_take_turns_and_a_promoted_key_joins_at_the_back() {
    let mut bench = Bench::new();
    add(&mut bench, "a/promoted", Priority::Low);
    for key in ["a/1", "a/2", "b/1", "bare", "b/2"] {
        add(&mut bench, key, Priority::Normal);
    }
    bench.send("a/promoted", Cause::Metadata, Urgency::Early);
    assert_eq!(drain(&mut bench), ["a/1", "b/1", "bare", "a/2", "b/2", "a/promoted"]);
}

#[test]
fn two_lower_levels_share_the_ninth_and_tenth_starts() {
    let mut bench = Bench::new();
    for (name, priority) in ["l", "n", "h"].into_iter().zip(LEVELS) {
        (0..20).for_each(|n| add(&mut bench, &format!("{name}{n}"), priority));
    }
    let levels: String = drain(&mut bench).iter().take(20).map(|key| &key[..1]).collect();
    assert_eq!(levels, "hhhhhhhhnlhhhhhhhhnl");
}

#[test]
fn no_level_waits_past_the_tenth_start_overall_or_within_its_group() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new();
        // By group and level. The last row is for all groups together.
        let (mut due, mut passes) = ([[0_u32; 3]; 5], [[0_u32; 3]; 5]);
        let groups = random.usize(1..=4);
        let weights: Vec<_> = (0..groups * 3).map(|_| random.choice([0, 1, 1, 30]).unwrap()).collect();
        let draws: Vec<_> =
            weights.iter().enumerate().flat_map(|(cell, &weight)| vec![cell; weight]).collect();

        for step in 0..600 {
            for copy in 0..random.usize(..4) {
                let Some(&cell) = random.choice(&draws) else { break };
                let (group, level) = (cell / 3, cell % 3);
                add(&mut bench, &format!("{group}/{level}/{step}/{copy}"), LEVELS[level]);
                due[group][level] += 1;
                due[4][level] += 1;
            }
            let Some(started) = bench.start() else { continue };
            let [group, level] = [0, 2].map(|place| usize::from(started.key.as_bytes()[place] - b'0'));
            for row in [group, 4] {
                due[row][level] -= 1;
                for other in 0..3 {
                    passes[row][other] =
                        if other != level && due[row][other] > 0 { passes[row][other] + 1 } else { 0 };
                    assert!(passes[row][other] < 10, "seed {seed}, step {step}: row {row}, level {other}");
                }
            }
        }
    }
}
