//! What an error about a policy file says, and what it must not.

use toml::de::DeTable;

use super::locate;

/// Lists the `valid` keys, and guesses which one was meant.
pub(super) fn unknown_key(key: &str, valid: &[&str]) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(name, &key.to_lowercase());
    let closest = valid.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let guess = closest.filter(|name| likeness(name) > 0.8).map(|name| format!(" (did you mean `{name}`?)"));
    format!("unknown key{}; the keys are {}", guess.unwrap_or_default(), valid.join(", "))
}

/// serde speaks of Rust's types.
pub(super) fn in_plain_words(message: &str) -> String {
    const WORDS: [(&str, &str); 11] = [
        ("unknown field", "unknown key"),
        ("missing field", "missing key"),
        ("unknown variant", "unknown value"),
        ("expected usize", "expected a whole number, not negative"),
        ("expected u64", "expected a whole number, not negative"),
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected a nonzero u64", "expected a whole number, 1 or more"),
        ("expected a nonzero u32", "expected a whole number from 1 to 4294967295"),
        ("expected f64", "expected a number"),
        ("expected a map", "expected a table"),
        ("expected a sequence", "expected a list"),
    ];
    let mut plain = WORDS.iter().fold(message.to_owned(), |text, (rust, plain)| text.replace(rust, plain));
    if plain.starts_with("unknown key") && plain.contains("`settings`") {
        plain.push_str(
            "; a policy's own settings go in settings = { … }, and top-level keys above the first table",
        );
    }
    plain
}

/// Errors quote values, and a store's URL may stand where something else belongs.
pub(super) fn without_passwords(root: &DeTable<'_>, mut message: String) -> String {
    for (_, text) in locate::texts(root, &[]) {
        let text = text.into_inner();
        let in_front = text.contains('@') && text.contains(':') && !text.contains("@sha256:");
        let in_query = text.contains("://") && text.contains('?');
        if in_front || in_query {
            message = message.replace(&format!("{text:?}"), "\"…\"").replace(text, "…");
        }
    }
    message
}
