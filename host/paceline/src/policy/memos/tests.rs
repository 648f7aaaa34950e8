use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};

use super::table::Size;
use super::{Draft, MEMO_PARTS, Memo, Memos};
use crate::model::{About, Instant, Scope};
use crate::policy::Limits;

#[test]
#[cfg(target_pointer_width = "64")]
fn an_entry_takes_one_cache_line() {
    assert_eq!(size_of::<Option<(SmolStr, Memo)>>(), 64);
}

#[test]
fn under_random_calls_and_sweeps_memos_behave_as_a_map() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut memos, mut draft) = (Memos::new(&Limits::default()), Draft::default());
        let mut model: BTreeMap<(Scope, SmolStr), Memo> = BTreeMap::new();
        let mut seats = vec![SmolStr::default(); 500];
        let mut now = Instant::from_nanos(1 << 40);
        for _ in 0..10_000 {
            now = now + Duration::from_millis(random.u64(..10));
            // Keys and groups share names, and must not share memos.
            let texts = [random.u32(..2000), random.u32(..50)].map(|number| format_smolstr!("{number}"));
            // Keys take each other's seats, and come back in others.
            let seat =
                seats.iter().position(|key| *key == texts[0]).unwrap_or_else(|| random.usize(..seats.len()));
            if seats[seat] != texts[0] {
                memos.vacate(seat as u32 * 7, &std::mem::replace(&mut seats[seat], texts[0].clone()));
            }
            let seat = Some(seat as u32 * 7).filter(|_| seed > 0);
            draft.begin(Some(About { seat, ..About::new(&texts[0], &texts[1]) }), now);
            let mut written = BTreeMap::new();
            for _ in 0..3 {
                let scope = [Scope::Key, Scope::Group, Scope::All][random.usize(..3)];
                let place = (scope, texts.get(scope as usize).cloned().unwrap_or_default());
                let expected = written.get(&place).or(model.get(&place)).filter(|memo| memo.until() > now);
                assert_eq!(draft.recall(scope, &memos), expected, "seed {seed}");
                let until = now + Duration::from_secs(random.u64(..20));
                let memo = match random.bool() {
                    true => Memo::Words { until, words: [random.u64(..); 4] },
                    false => Memo::Bytes { until, bytes: vec![random.u8(..); random.usize(..100)].into() },
                };
                draft.remember(scope, memo.clone());
                written.insert(place, memo);
            }
            if random.u8(..4) > 0 {
                draft.commit(&mut memos);
                model.extend(written);
            }
            if random.u8(..100) == 0 {
                memos.sweep(now);
            }
        }

        let mut counted = Size::default();
        let held = (0..MEMO_PARTS).flat_map(|part| memos.in_part(part));
        held.filter(|(scope, ..)| *scope != Scope::All).for_each(|(_, _, memo)| counted.add(memo));
        assert_eq!(memos.size, counted, "seed {seed}");
        while let Some(due) = memos.next_sweep() {
            assert!(due < now + Duration::from_secs(23), "seed {seed}: a sweep is late");
            memos.sweep(due.max(now));
        }
        assert_eq!(memos.size, Size::default(), "seed {seed}");
    }
}
