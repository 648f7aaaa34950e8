//! Finding the way between places in a policy file's text and the keys of its tree.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

type Node<'a> = Spanned<DeValue<'a>>;

/// The keys that lead to the key or value at `span`, and that value.
pub(super) fn find<'t, 'a>(
    table: &'t DeTable<'a>,
    span: &Range<usize>,
) -> Option<(Vec<&'t str>, &'t Node<'a>)> {
    table.iter().find_map(|(key, value)| {
        let itself = || (key.span() == *span).then(|| (Vec::new(), value));
        let (mut path, found) = itself().or_else(|| find_in(value, span))?;
        path.insert(0, key.get_ref().as_ref());
        Some((path, found))
    })
}

fn find_in<'t, 'a>(node: &'t Node<'a>, span: &Range<usize>) -> Option<(Vec<&'t str>, &'t Node<'a>)> {
    match node.get_ref() {
        _ if node.span() == *span => Some((Vec::new(), node)),
        DeValue::Table(table) => find(table, span),
        DeValue::Array(items) => items.iter().find_map(|item| find_in(item, span)),
        _ => None,
    }
}

/// Where the value at `path` is, or as much of `path` as the file has.
pub(super) fn span_of(table: &DeTable<'_>, path: &[&str]) -> Option<Range<usize>> {
    let (first, rest) = path.split_first()?;
    let node = table.get(*first)?;
    let inner = match node.get_ref() {
        DeValue::Table(table) => span_of(table, rest),
        DeValue::Array(links) => links.iter().find_map(|link| span_of(link.get_ref().as_table()?, rest)),
        _ => None,
    };
    inner.or(Some(node.span()))
}

/// The key that a policy's complaint about `settings` is about. Complaints are free text, which as a
/// rule names the setting first, from the outside in.
pub(super) fn setting_named(settings: &DeTable<'_>, complaint: &str) -> Option<Range<usize>> {
    let mentions =
        settings.iter().filter_map(|(key, value)| Some((word_in(complaint, key.get_ref())?, key, value)));
    let (word, key, value) = mentions.min_by_key(|(word, ..)| word.start)?;
    let inner = value.get_ref().as_table().and_then(|inner| setting_named(inner, &complaint[word.end..]));
    inner.or(Some(key.span()))
}

fn word_in(text: &str, word: &str) -> Option<Range<usize>> {
    let in_a_name = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    let mut matches = text.match_indices(word).map(|(start, _)| start..start + word.len());
    matches
        .find(|found| !text[..found.start].ends_with(in_a_name) && !text[found.end..].starts_with(in_a_name))
}

/// Every text value in `table`, with the key that it is under, but for those in tables called one of `skip`.
pub(super) fn texts<'t, 'a>(table: &'t DeTable<'a>, skip: &[&str]) -> Vec<(&'t str, Spanned<&'t str>)> {
    let entries = |table: &'t DeTable<'a>| table.iter().map(|(key, node)| (key.get_ref().as_ref(), node));
    let mut unread: Vec<(&str, &Node<'a>)> = entries(table).collect();
    let mut texts = Vec::new();
    while let Some((key, node)) = unread.pop() {
        match node.get_ref() {
            DeValue::String(text) => texts.push((key, Spanned::new(node.span(), text.as_ref()))),
            DeValue::Array(items) => unread.extend(items.iter().map(|item| (key, item))),
            DeValue::Table(_) if skip.contains(&key) => {}
            DeValue::Table(table) => unread.extend(entries(table)),
            _ => {}
        }
    }
    texts
}
