use paceline::{Cause, Event, EventError, Handle};
use tracing::warn;

/// Where a source's events go, and what all its watches share.
pub(super) struct Outlet {
    deliver: Box<dyn Fn(Event) + Send + Sync>,
    pub field_manager: String,
    single_key: Option<String>,
}

impl Outlet {
    pub fn new(
        deliver: impl Fn(Event) + Send + Sync + 'static,
        field_manager: String,
        single_key: Option<String>,
    ) -> Self {
        Self { deliver: Box::new(deliver), field_manager, single_key }
    }

    pub fn send(&self, event: Event) {
        self.send_as(event, false);
    }

    pub fn send_as(&self, event: Event, self_caused: bool) {
        let event = match (&self.single_key, event.cause()) {
            (None, _) => event,
            (Some(_), Cause::Listed) => return,
            (Some(key), Cause::Created | Cause::Deleted) => Event::new(key, Cause::Changed),
            (Some(key), cause) => Event::new(key, cause),
        };
        (self.deliver)(event.self_caused(self_caused));
    }

    pub fn list_single_key(&self) {
        if let Some(key) = &self.single_key {
            (self.deliver)(Event::new(key, Cause::Listed));
        }
    }
}

/// Sends an event, and logs a refusal.
pub(crate) fn deliver(handle: &Handle, event: Event) {
    let Err(error) = handle.send(event.clone()) else { return };
    if let EventError::TooLong { part: "labels", .. } = error {
        warn!("{error}; the policies will see no labels for it");
        deliver(handle, event.labels(std::iter::empty::<(&str, &str)>()));
    } else {
        warn!("{error}");
    }
}
