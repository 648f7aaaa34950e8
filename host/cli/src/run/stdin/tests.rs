use paceline::{Cause, Event};
use serde_json::json;

use super::decoder::Decoder;
use super::entry::MAX_ENTRY_BYTES;
use super::position::{Position, PositionFile};
use super::splitter::Splitter;

type Events = Vec<Result<Event, String>>;

/// With `restarts`, the decoder and the splitter are saved and restored after each piece.
fn read_in_pieces(bytes: &[u8], piece: usize, restarts: bool) -> Events {
    let (mut decoder, mut splitter, mut events) = (Decoder::default(), Splitter::default(), Vec::new());
    let mut send = |entry: super::Entry| {
        events.push(entry.event.map_err(|problem| format!("line {}: {problem}", entry.line)));
    };
    for piece in bytes.chunks(piece) {
        splitter.push(&decoder.decode(piece), &mut send);
        if restarts {
            decoder = Decoder::restore(decoder.save());
            splitter = serde_json::from_value(serde_json::to_value(splitter).unwrap()).unwrap();
        }
    }
    splitter.push(&decoder.decode(&[]), &mut send);
    splitter.finish(&mut send);
    events
}

fn read(bytes: impl AsRef<[u8]>) -> Events {
    read_in_pieces(bytes.as_ref(), 8192, false)
}

fn keys(events: &Events) -> Vec<&str> {
    events.iter().flatten().map(Event::key).collect()
}

#[test]
fn every_way_to_save_the_input_gives_the_same_events_wherever_a_read_or_a_process_ends() {
    let clean = "é 𝄞\n{\"key\":\"b\",\n \"cause\":\"deleted\"}\n[\"c\",\n\"d\"]\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected =
        [("é 𝄞", Cause::Changed), ("b", Cause::Deleted), ("c", Cause::Changed), ("d", Cause::Changed)]
            .map(|(key, cause)| Ok(Event::new(key, cause)));
    for bytes in [clean.as_bytes(), clean.trim_end().as_bytes(), windows.as_bytes(), &utf16] {
        for piece in [1, 2, 3, 5, 7, 8192] {
            assert_eq!(read_in_pieces(bytes, piece, false), expected);
            assert_eq!(read_in_pieces(bytes, piece, true), expected);
        }
    }
}

#[test]
fn json_gives_the_same_events_however_it_is_laid_out() {
    let objects = [json!({"key": "a}\"", "labels": {"key": "[x"}}), json!({"key": "b\\", "cause": "listed"})];
    let expected = read(format!("{}\n{}", objects[0], objects[1]));
    assert_eq!(keys(&expected), ["a}\"", "b\\"]);
    let (list, [a, b]) = (json!(objects), &objects);
    let layouts = [
        format!("{a:#}\n{b:#}\n"),
        format!("{a:#}{b:#}"),
        format!("{a} {b}"),
        format!("{a},\n{b},\n"),
        format!("{list}"),
        format!("{list:#}"),
        format!("{list:#}").replace("  ", ""),
        format!("[{a}\n,{b}\n]"),
        format!("[]\n[{a}][\n]\n[ {b} ]"),
    ];
    for layout in layouts {
        assert_eq!(read(&layout), expected, "{layout}");
    }
}

#[test]
fn a_list_on_one_line_may_be_longer_than_an_entry() {
    let all = Vec::from_iter((0..40_000).map(|number| format!("key-{number}")));
    assert_eq!(keys(&read(json!(all).to_string())), all);
}

#[test]
fn a_key_may_look_a_little_like_json() {
    let lines =
        ["[::1]:80", "[prod] web", "[2024-01-01]", "a]", "}x", "//host/share", "\"quoted\"", "12", "null"];
    assert_eq!(keys(&read(lines.join("\n"))), lines);
}

#[test]
fn a_bad_entry_says_why_and_the_next_is_read() {
    let long = "x".repeat(3 * MAX_ENTRY_BYTES);
    let long_object = format!("{:#}", json!({ "key": "a", "labels": { "b": long } }));
    let cases: [(&[u8], &str); _] = [
        (long.as_bytes(), "256 KiB"),
        (long_object.as_bytes(), "256 KiB"),
        (b"caf\xe9", "UTF-8"),
        (b"[\"caf\xe9\"]", "UTF-8"),
        (b"a\0b", "NUL"),
        (b"a\rb", "carriage return"),
        (br#"{"key":""}"#, "empty"),
        (br#"{"key":"a","cause":"edited"}"#, "`changed`"),
        (br#"{"kye":"a"}"#, "`key`"),
        (br#"{"key":"a""#, "column 10"),
        (br#"{"key":"a"#, "line 1: EOF while parsing a string"),
        (br#"{"key":"a"} b"#, "column 13"),
        (b"{\"key\":\"a\nb\"}", "line 1"),
        (b"{\n  \"key\": \"a\",\n  \"cause\": 1\n}", "line 3"),
        (b"{\n  \"items\": [\n    {\n      \"key\": \"a\"\n    }\n  ]\n}", "`items`"),
        (b"[1]", "expected a string"),
        (b"['a']", "column 2"),
        (br#"["a, "b", "c"]"#, "the rest of its list"),
        (br#""key": "a","#, "a piece of JSON"),
        (b"  },", "a piece of JSON"),
        (b"```json", "Markdown fence"),
        (b"// exported today", "a comment"),
    ];
    for (entry, cause) in cases {
        let events = read([entry, b"\nnext"].concat());
        assert!(events[0].as_ref().is_err_and(|problem| problem.contains(cause)), "{cause}: {events:?}");
        assert_eq!(events[1..], [Ok(Event::new("next", Cause::Changed))], "{cause}");
    }
}

#[test]
fn a_bad_element_costs_only_itself() {
    let events = read(r#"["a", 1, {"kye":"b"}, null, ["c"], {"key":"d"}]"#);
    assert_eq!((keys(&events), events.len()), (vec!["a", "d"], 6));
}

#[test]
fn what_follows_a_pretty_value_that_was_cut_short_is_reported_until_the_next_value() {
    let events = read("{\n  \"key\": \"a\",\nb\nc\n{\n  \"key\": \"d\"\n}\ne\n");
    assert_eq!(keys(&events), ["d", "e"]);
    assert!(matches!(&events[..2], [Err(b), Err(c)] if b.contains("line 3") && c.contains("line 4")));
}

#[test]
fn no_damage_to_json_runs_a_fragment() {
    let objects = json!([{"key": "aa", "labels": {"tier": "gold"}}, {"cause": "listed", "key": "bb"}]);
    let samples = [
        format!("{:#}\n{:#}\n", objects[0], objects[1]),
        format!("{}\n{}\n", objects[0], objects[1]),
        format!("{objects:#}\n"),
        format!("{:#}\n", json!(["aa", "bb", "aa"])),
        format!("{}\n", json!(["aa", "bb", "aa"])),
    ];
    for sample in &samples {
        // A value that has lost its first character, or has one before it, is no longer meant as JSON.
        let starts_value =
            |at: usize| at == 0 || sample[..at].ends_with("}\n") && sample[at..].starts_with('{');
        for at in (0..sample.len()).filter(|at| !starts_value(*at)) {
            let (before, after) = sample.split_at(at);
            let mut damaged = vec![before.to_owned(), format!("{before}{}", &after[1..])];
            damaged.extend("\"{}[],:\n".chars().map(|extra| format!("{before}{extra}{after}")));
            for text in damaged {
                let events = read(&text);
                // Damage inside a key's quotes leaves valid JSON, with another key.
                let is_whole = |key: &&str| key.len() <= 3 && key.contains(['a', 'b']) && !key.contains('"');
                assert!(keys(&events).iter().all(is_whole), "{text}\n{events:?}");
            }
        }
    }
}

#[test]
fn bytes_that_were_read_and_not_sent_are_sent_once_by_the_next_process() {
    let folder = tempfile::tempdir().unwrap();
    let (state, input) = (folder.path().join("state"), tempfile::tempfile().unwrap());
    let mut position = Position::default();
    position.advance(b"sent\nshop/", &mut drop);
    PositionFile::beside(&state).write(&position, b"web\nblog/", &input);
    for expected in [&["shop/web", "blog/db"][..], &["blog/db"]] {
        let mut events = Vec::new();
        let mut send = |entry: super::Entry| events.push(entry.event);
        PositionFile::beside(&state).resume(&input, &mut send).advance(b"db\n", &mut send);
        assert_eq!(keys(&events), expected);
    }
}

#[test]
fn colors_and_record_separators_around_json_change_nothing() {
    let colored = "\x1b[1;39m{\n  \x1b[0m\x1b[34;1m\"key\"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m\"a\"\x1b[0m\x1b[1;39m\n\x1b[1;39m}\x1b[0m\n";
    let list = "\x1b[1;39m[\n  \x1b[0;32m\"a\"\x1b[0m\x1b[1;39m\n\x1b[1;39m]\x1b[0m\n";
    for json in [colored, list, "{\n  \"key\": \"a\"\n}\n"] {
        for text in [json.into(), json.replace('\n', "") + "\n", format!("\x1e{json}")] {
            let events = read_in_pieces(format!("{text}{text}b").as_bytes(), 3, true);
            assert_eq!((keys(&events), events.len()), (vec!["a", "a", "b"], 3), "{text:?}");
        }
    }
    for piece in ["\x1b[0;32m\"a\"\x1b[0m", "\x1enull", "\x1b[1;39m}\x1b[0m"] {
        assert!(matches!(read(piece)[..], [Err(_)]), "{piece:?}");
    }
}

#[test]
fn valid_json_gives_the_same_keys_wherever_its_lines_break() {
    let samples = [
        r#"{ "key" : "a" , "labels" : { "key" : "x" } , "self_caused" : true }"#,
        r#"[ "a" , null , -1.5 , [ 2 , [ ] , 3 ] , { "key" : "b" } , false ]"#,
        r#"{ "items" : [ { "key" : "x" } , 1 ] , "next" : { "key" : "y" } , "count" : 2 }"#,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for sample in samples {
        let expected = read(format!("{sample}\nnext"));
        for _ in 0..500 {
            let spaced =
                sample.split(' ').flat_map(|token| [token, ["", " ", "\n", "\n "][random.usize(..4)]]);
            let text = String::from_iter(spaced) + "\nnext";
            assert_eq!(keys(&read(&text)), keys(&expected), "{text}");
        }
    }
}

#[test]
fn on_a_fifo_that_could_not_be_marked_the_line_after_half_an_entry_is_reported_and_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let (state, fifo) = (folder.path().join("state"), folder.path().join("fifo"));
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let input = std::fs::File::options().read(true).write(true).open(fifo).unwrap();
    PositionFile::beside(&state).write(&Position::default(), b"shop/w", &input);
    let mut events = Vec::new();
    let mut send = |entry: super::Entry| events.push(entry.event);
    PositionFile::beside(&state).resume(&input, &mut send).advance(b"eb\nnext\n", &mut send);
    assert_eq!((keys(&events), events.len()), (vec!["next"], 2));
}
