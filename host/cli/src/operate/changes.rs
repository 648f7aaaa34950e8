//! What `hold`, `release`, `apply` and `rollback` print.

use std::time::Duration;

use paceline::admin::internals::{Changed, Difference, Forecast, Held, Of, Released};
use paceline::policy::Slot;

use super::status::precedence;
use super::text::{Facts, Page, counted, seconds, time_after};

pub fn held(Of { answer: held, .. }: &Of<Held>, asked: Duration) -> Page {
    let (mut page, span) = (Page::default(), seconds(held.seconds));
    page.line(format!("Holding {} for {span}, until {}.", held.glob, time_after(span.0)));
    if held.seconds < asked.as_secs_f64() {
        page.line("That is the controller's max_delay, the longest that a hold can last.");
    }
    page.line(match held.keys {
        0 => "It matches NO KEY now. It will hold any that come.".into(),
        keys => {
            format!("It matches {} now. Runs in flight finish, and events are kept.", counted(keys, "key"))
        }
    });
    page
}

pub fn released(Of { answer: released, .. }: &Of<Released>) -> Page {
    let mut page = Page::default();
    page.line(match released.keys {
        0 => format!("Released {}, which matches NO KEY now.", released.glob),
        keys => {
            format!("Released {}: {} due now, with no failures counted.", released.glob, counted(keys, "key"))
        }
    });
    page
}

pub fn applied(changed: &Of<Changed>) -> Page {
    change("Applied", &changed.answer)
}

pub fn rolled_back(changed: &Of<Changed>) -> Page {
    change("Rolled back to the earlier", &changed.answer)
}

fn change(done: &str, Changed { differences, status }: &Changed) -> Page {
    let mut page = Page::default();
    let source = &status.last_change.source;
    if differences.is_empty() {
        page.line(format!("{source} changes nothing: the same is in force already."));
    } else {
        page.line(format!("{done} {source}, {}.", precedence(status)));
        list(&mut page, differences);
    }
    page
}

pub fn forecast(Of { answer: Forecast { differences, effects }, .. }: &Of<Forecast>) -> Page {
    let mut page = Page::default();
    if differences.is_empty() {
        page.line("It would change nothing: the same is in force already.");
        return page;
    }
    page.line("A dry run: nothing was changed.");
    list(&mut page, differences);

    let mut facts = Facts::default();
    let moved = counted(effects.sooner + effects.later, "timer");
    facts.add("would move", format!("{moved}: {} sooner, {} later", effects.sooner, effects.later));
    facts.add("would fall due", format!("{} at once", counted(effects.fall_due, "key")));
    if effects.slots.contains(&Slot::Limit) {
        facts.add(
            "would ask limit",
            format!("again about {}", counted(effects.asked_again, "due or paused key")),
        );
    }
    page.gap();
    page.table(facts.0);
    page
}

fn list(page: &mut Page, differences: &[Difference]) {
    let words = |value: &Option<String>| value.clone().unwrap_or_else(|| "none".into());
    page.gap();
    page.table(differences.iter().flat_map(|Difference { setting, from, to }| {
        [[setting.clone(), "from".into(), words(from)], [String::new(), "to".into(), words(to)]]
    }));
}
