use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::format::{Call, HEADER_BYTES, Record, Setup, Stop};
use super::reader::{ReadError, read};
use super::{RecordError, Recorder};
use crate::config::Config;
use crate::model::{Cause, Event, Instant, Outcome};
use crate::quota::Quota;

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("traffic.trace");
    (folder, path)
}

fn synced(seconds: u64) -> Record<'static> {
    Record::Synced { at: Duration::from_secs(seconds) }
}

fn shown(record: &Record) -> String {
    format!("{record:?}")
}

fn records(path: &Path) -> Result<Vec<String>, ReadError> {
    let mut all = Vec::new();
    read(path, |record| all.push(shown(&record))).map(|()| all)
}

/// A finished trace of several blocks.
fn sample(path: &Path) -> Vec<u8> {
    let recorder = Recorder::builder(path).max_bytes(4096).create().unwrap();
    (0..200).for_each(|n| recorder.append(&synced(n)));
    recorder.flush();
    fs::read(path).unwrap()
}

#[test]
fn what_the_controller_reports_is_read_back_with_times_from_the_start() {
    let (_folder, path) = scratch();
    let (recorder, config) = (Recorder::create(&path).unwrap(), Config::default());
    let (began, s) = (Instant::from_nanos(1 << 60), Duration::from_secs);
    recorder.begin(began, &config);
    recorder
        .event(began + s(1), &Event::new("a/x", Cause::Status).self_caused(true).labels([("tier", "gold")]));
    recorder.calls(began + s(2), &"a/x".into(), &[Quota::named("dns").subject("zone").cost(3)]);
    recorder.waited(began + s(3), began + s(4), &"a/x".into(), &[Quota::named("dns")]);
    recorder.run(
        &"a/x".into(),
        began + s(2),
        began + s(5),
        Outcome::Throttled,
        Some(s(9)),
        Some(&"429".into()),
        false,
    );
    recorder.synced(began + s(6));
    recorder.release(began + s(7), "a/*");
    recorder.swap(began + s(8), &config);
    recorder.flush();

    let labels = Some([("tier", "gold")].into_iter().collect());
    let (outcome, hint, error) = (Outcome::Throttled, Some(s(9)), Some("429"));
    let wanted = [
        Record::Event { at: s(1), key: "a/x", cause: Cause::Status, self_caused: true, labels },
        Record::Calls {
            at: s(2),
            key: "a/x",
            calls: vec![Call { quota: "dns", subject: "zone", cost: 3 }],
            waited: None,
        },
        Record::Calls {
            at: s(3),
            key: "a/x",
            calls: vec![Call { quota: "dns", subject: "", cost: 1 }],
            waited: Some(s(1)),
        },
        Record::Run { started: s(2), took: s(3), key: "a/x", outcome, hint, error, gone: false },
        synced(6),
        Record::Release { at: s(7), glob: "a/*" },
        Record::Swap { at: s(8), setup: Setup::of(&config) },
    ];
    let found = records(&path).unwrap();
    assert!(found[0].starts_with("Begin") && found[8].contains("Shutdown"), "{found:?}");
    assert_eq!(found[1..8], wanted.each_ref().map(shown));
}

#[test]
fn version_one_keeps_its_bytes() {
    let (at, took) = (Duration::new(1, 2), Duration::new(3, 4));
    let mut bytes = Vec::new();
    Record::Event { at, key: "k", cause: Cause::Deleted, self_caused: true, labels: None }
        .encode_onto(&mut bytes);
    Record::Run {
        started: at,
        took,
        key: "k",
        outcome: Outcome::Deferred,
        hint: None,
        error: None,
        gone: true,
    }
    .encode_onto(&mut bytes);
    Record::End { stop: Stop::Full }.encode_onto(&mut bytes);
    assert_eq!(bytes, [1, 1, 2, 1, b'k', 7, 1, 0, 3, 1, 2, 3, 4, 1, b'k', 5, 0, 0, 1, 8, 1]);
}

#[test]
fn a_trace_that_is_still_growing_is_read_as_far_as_it_is_whole() {
    let (_folder, path) = scratch();
    let recorder = Recorder::create(&path).unwrap();
    recorder.append(&synced(1));
    let written = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        records(&path).is_ok_and(|records| !records.is_empty())
    });
    assert!(written, "the record never reached the file");
    let half_a_block = [fs::read(&path).unwrap(), vec![200, 0, 0, 0, 1, 2]].concat();
    fs::write(&path, half_a_block).unwrap();
    assert_eq!(records(&path).unwrap(), [shown(&synced(1))]);
}

#[test]
fn a_cut_at_any_byte_is_reported_as_truncation() {
    let (_folder, path) = scratch();
    let whole = sample(&path);
    for length in 1..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let error = records(&path).unwrap_err();
        assert!(
            matches!(error, ReadError::Truncated { found, .. } if found == length as u64),
            "{length}: {error}"
        );
    }
}

#[test]
fn a_change_to_any_byte_of_a_block_is_reported_as_damage() {
    let (_folder, path) = scratch();
    let whole = sample(&path);
    for index in HEADER_BYTES as usize..whole.len() {
        let mut changed = whole.clone();
        changed[index] ^= 0x10;
        fs::write(&path, changed).unwrap();
        assert!(matches!(records(&path), Err(ReadError::Damaged { .. })), "byte {index}");
    }
}

#[test]
fn a_trace_of_version_one_is_read_whole() {
    let (_folder, path) = scratch();
    let mut older = sample(&path);
    let written = records(&path).unwrap();
    older[16] = 1;
    fs::write(&path, older).unwrap();
    assert_eq!(records(&path).unwrap(), written);
}

#[test]
fn a_newer_trace_and_another_kind_of_file_are_told_apart() {
    let (_folder, path) = scratch();
    let mut newer = sample(&path);
    newer[16] = 3;
    fs::write(&path, newer).unwrap();
    assert!(matches!(records(&path), Err(ReadError::Version { found: 3 })));
    for other in ["", "workers = 4\n"] {
        fs::write(&path, other).unwrap();
        assert!(matches!(records(&path), Err(ReadError::NotATrace)));
    }
}

#[test]
fn recording_stops_at_the_size_limit_and_keeps_the_start() {
    let (_folder, path) = scratch();
    let recorder = Recorder::builder(&path).max_bytes(8192).create().unwrap();
    (0..10_000).for_each(|n| recorder.append(&synced(n)));
    recorder.flush();
    assert!((7000..=8192).contains(&fs::metadata(&path).unwrap().len()));
    let mut found = records(&path).unwrap();
    assert_eq!(found.pop().unwrap(), shown(&Record::End { stop: Stop::Full }));
    assert!(found.iter().zip(0..).all(|(record, n)| *record == shown(&synced(n))));
}

#[test]
fn a_stalled_disk_costs_records_and_the_trace_counts_them() {
    let (_folder, path) = scratch();
    let recorder = Recorder::builder(&path).buffer_bytes(30).without_writer().unwrap();
    (0..100).for_each(|n| recorder.append(&synced(n)));
    recorder.start_writer().unwrap();
    recorder.flush();
    let found = records(&path).unwrap();
    assert_eq!(found[9..11], [shown(&synced(9)), shown(&Record::Lost { records: 90 })]);
}

#[test]
fn an_earlier_trace_is_kept_and_any_other_file_is_left_alone() {
    let (_folder, path) = scratch();
    let earlier = sample(&path);
    Recorder::create(&path).unwrap().flush();
    assert_eq!(fs::read(path.with_added_extension("previous")).unwrap(), earlier);

    fs::write(&path, "notes").unwrap();
    assert!(matches!(Recorder::create(&path), Err(RecordError::Occupied { .. })));
    assert_eq!(fs::read(&path).unwrap(), b"notes");
}

#[test]
fn a_second_recorder_is_refused_under_any_name_until_the_first_has_finished() {
    let (folder, path) = scratch();
    let earlier = sample(&path);
    let first = Recorder::create(&path).unwrap();
    let alias = folder.path().join("alias");
    fs::hard_link(&path, &alias).unwrap();
    assert!(matches!(Recorder::create(&alias), Err(RecordError::InUse { .. })));

    first.append(&synced(1));
    while !records(&path).is_ok_and(|records| records == [shown(&synced(1))]) {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(matches!(Recorder::create(&path), Err(RecordError::InUse { .. })));
    first.flush();
    assert_eq!(records(&path).unwrap().len(), 2);
    assert_eq!(fs::read(path.with_added_extension("previous")).unwrap(), earlier);
    Recorder::create(&path).unwrap();
}

#[test]
fn a_recorder_that_was_never_used_leaves_no_file() {
    let (folder, path) = scratch();
    drop(Recorder::create(path).unwrap());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
