//! A limit policy: the starts of one group keep a gap between them.

use paceline_policy::{Admission, Context, Instant, Limit, Scope, Span, Start, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Spacing {
    /// The shortest time between two starts in a group.
    gap: Span,
}

impl Default for Spacing {
    fn default() -> Self {
        Self { gap: Span::from_secs(1) }
    }
}

impl Limit for Spacing {
    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        // The host keeps the memo through swaps and restarts, and drops it when it expires.
        if let Some(last) = cx.recall::<Instant>(Scope::Group)
            && start.now() < last + self.gap
        {
            return Admission::wait(Scope::Group, last + self.gap);
        }
        cx.remember(Scope::Group, start.now(), start.now() + self.gap);
        Admission::Go
    }
}

export!(Spacing: limit);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};

    use super::*;

    #[test]
    fn a_start_holds_back_only_its_own_group() {
        let policy: Spacing = testing::limit(r#"{ "gap": "10s" }"#).unwrap();
        let mut cx = Context::fake();
        let mut ask = |key| policy.admit(&Start::new(at("0s")), cx.set_key(key));
        assert_eq!(ask("shop/web"), Admission::Go);
        assert_eq!(ask("shop/db"), Admission::wait(Scope::Group, at("10s")));
        assert_eq!(ask("blog/web"), Admission::Go);
    }
}
