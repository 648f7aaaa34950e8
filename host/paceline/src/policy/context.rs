//! The WIT's `context` interface.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{LinkerInstance, WasmList, WasmStr};
use wasmtime::{Result, StoreContextMut};

use super::bindings::context::{GroupUse, Level, Memo as Words};
use super::bindings::types::Scope;
use super::bindings::{outcome, scope, trigger, wit_priority};
use super::fault::Fault;
use super::frame::Frame;
use super::memos::Memo;
use crate::model::{Instant, KeyState, Labels};

pub(super) type Store<'a> = StoreContextMut<'a, Frame>;

pub(super) fn define(mut context: LinkerInstance<'_, Frame>) -> Result<()> {
    context.func_wrap("key", |store, ()| text(store, |frame| frame.draft.key()))?;
    context.func_wrap("group", |store, ()| text(store, |frame| frame.draft.group()))?;
    context.func_wrap("label", |store, (name,)| label(store, &name, |frame| &frame.labels))?;
    context.func_wrap("host-label", |store, (name,)| label(store, &name, |frame| &frame.host.labels))?;
    context.func_wrap("error-message", |mut store, ()| {
        let message = store.data().error.as_deref().map(str::to_owned);
        store.data_mut().charge(message.as_ref().map_or(0, String::len))?;
        Ok((message,))
    })?;
    context.func_wrap("wall-clock", |mut store, ()| {
        let frame = store.data_mut().charge(0)?;
        Ok((frame.host.wall.read(frame.draft.now),))
    })?;
    context.func_wrap("random", |mut store, ()| Ok((store.data_mut().charge(0)?.random.u64(..),)))?;
    context.func_wrap("recall", recall)?;
    context.func_wrap("remember", remember)?;
    context.func_wrap("recall-bytes", recall_bytes)?;
    context.func_wrap("remember-bytes", remember_bytes)?;
    context.func_wrap("log", |mut store, (level, message): (Level, String)| {
        store.data_mut().charge(message.len())?.said.log(level, &message);
        Ok(())
    })?;

    context.func_wrap("last-trigger", |store, ()| of_key(store, |key| key.last_trigger.map(trigger)))?;
    context.func_wrap("starts", |store, ()| of_key(store, |key| key.starts))?;
    context.func_wrap("last-priority", |store, ()| of_key(store, |key| wit_priority(key.last_priority)))?;
    context.func_wrap("plan-due", |store, ()| of_key(store, |key| key.plan_due.map(Instant::as_nanos)))?;
    context.func_wrap("gave-up", |store, ()| of_key(store, |key| key.gave_up))?;
    context.func_wrap("last-outcome", |store, ()| of_key(store, |key| key.last_outcome.map(outcome)))?;
    context.func_wrap("awaits-budget", |store, ()| of_key(store, |key| key.awaits_budget))?;
    context.func_wrap("hasten", |mut store, ()| {
        store.data_mut().charge(0)?.requests.hastens = true;
        Ok(())
    })?;
    context.func_wrap("declare-group-use", |mut store, (group_use,): (GroupUse,)| {
        store.data_mut().charge(0)?.group_use.get_or_insert(group_use);
        Ok(())
    })?;
    context.func_wrap("give-up", |mut store, ()| {
        store.data_mut().charge(0)?.requests.gives_up = true;
        Ok(())
    })?;
    context.func_wrap("allow-advance", |mut store, (earliest,): (u64,)| {
        store.data_mut().charge(0)?.requests.earliest = Some(Duration::from_nanos(earliest));
        Ok(())
    })?;
    context.func_wrap("advance-retries", |mut store, (count,): (u32,)| {
        let requests = &mut store.data_mut().charge(0)?.requests;
        requests.advances = requests.advances.saturating_add(count);
        Ok(())
    })
}

fn of_key<T>(mut store: Store<'_>, which: impl Fn(&KeyState) -> T) -> Result<(T,)> {
    Ok((which(&store.data_mut().charge(0)?.key_state),))
}

fn text(mut store: Store<'_>, which: impl Fn(&Frame) -> &str) -> Result<(String,)> {
    let text = which(store.data()).to_owned();
    store.data_mut().charge(text.len())?;
    Ok((text,))
}

fn label(mut store: Store<'_>, name: &WasmStr, of: impl Fn(&Frame) -> &Labels) -> Result<(Option<String>,)> {
    let name = name.to_str(&store)?;
    let value = of(store.data()).get(&name).map(str::to_owned);
    let bytes = name.len() + value.as_ref().map_or(0, String::len);
    store.data_mut().charge(bytes)?;
    Ok((value,))
}

fn recall(mut store: Store<'_>, (of,): (Scope,)) -> Result<(Option<Words>,)> {
    let frame = store.data_mut().charge(0)?;
    Ok((frame.draft.recall(scope(of), &frame.memos).and_then(Memo::words).map(Words::from),))
}

fn remember(mut store: Store<'_>, (of, words, until): (Scope, Words, u64)) -> Result<()> {
    let memo = Memo::Words { until: Instant::from_nanos(until), words: words.into() };
    store.data_mut().charge(0)?.draft.remember(scope(of), memo);
    Ok(())
}

fn recall_bytes(mut store: Store<'_>, (of,): (Scope,)) -> Result<(Option<Arc<[u8]>>,)> {
    let frame = store.data_mut();
    let bytes = frame.draft.recall(scope(of), &frame.memos).and_then(Memo::bytes).cloned();
    frame.charge(bytes.as_ref().map_or(0, |bytes| bytes.len()))?;
    Ok((bytes,))
}

fn remember_bytes(mut store: Store<'_>, (of, bytes, until): (Scope, WasmList<u8>, u64)) -> Result<()> {
    let limits = &store.data_mut().charge(bytes.len())?.host.limits;
    if bytes.len() > limits.memo_bytes() {
        let (bytes, limit) = (bytes.len(), limits.memo_kib);
        let what = format!("wrote a memo of {bytes} bytes, more than [sandbox] memo_kib = {limit}");
        return Err(Fault::Memos.because(what).into());
    }
    let memo = Memo::Bytes { until: Instant::from_nanos(until), bytes: bytes.as_le_slice(&store).into() };
    store.data_mut().draft.remember(scope(of), memo);
    Ok(())
}
