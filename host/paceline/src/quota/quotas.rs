use std::fmt;
use std::sync::{Arc, LazyLock};

use tokio::runtime;
use tokio::sync::Notify;

use super::ledger::{AccountId, Caller, Rank};
use super::live::{Shared, State};
use super::rules::Prepared;
use super::saved::SavedQuotas;
use super::{Permit, Quota, QuotaStatus, TakeError, request};
use crate::config::Config;
use crate::model::Instant;
use crate::policy::{Host, PolicyError};

/// Whose word [`Quotas::apply`] is. Controllers have the other numbers.
const EMBEDDER: AccountId = AccountId(0);

/// A set of named quotas. Clones are the same set.
///
/// A controller adds the quotas of its policy file to the set that it is built with. A quota lasts while any
/// file names it; if two differ on it, the latest change holds and a warning is logged.
#[derive(Clone)]
pub struct Quotas(Arc<Users>);

/// Threads and tasks hold the [`Shared`] itself, and so do not keep it open.
struct Users(Arc<Shared>);

impl Drop for Users {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Quotas {
    /// An empty set of its own.
    pub fn new() -> Self {
        Self(Arc::new(Users(Shared::new())))
    }

    /// The set of the whole process, which controllers use unless they are given another. It belongs to no
    /// runtime. A test that pauses tokio's clock should use [`Quotas::new`].
    pub fn shared() -> Self {
        static SHARED: LazyLock<Quotas> = LazyLock::new(Quotas::new);
        SHARED.clone()
    }

    /// Defines the quotas of `config`, in place of those of the last call. It blocks while policies compile.
    /// A new policy is charged with what the old one granted. After an error, nothing has changed.
    pub fn apply(&self, config: &Config) -> Result<(), PolicyError> {
        config.validate().map_err(|error| PolicyError::of_settings("the config", error.to_string()))?;
        self.commit(EMBEDDER, Prepared::new(config, &Host::live())?);
        Ok(())
    }

    /// Takes from all of `quotas` now, or from none. It does not go before those who wait.
    pub fn take(&self, quotas: impl IntoIterator<Item = Quota>) -> Result<Permit, TakeError> {
        let wants = request::wants(quotas)?;
        let pass = self.with(|state, now| state.ledger.take(now, None, wants))?;
        Ok(Permit::new(self, pass, None))
    }

    /// Waits in line until all of `quotas` admit the call. Dropping the future leaves the line, and charges
    /// nothing. The error is never a refusal. The caller waits at normal priority, in its subject's group.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a tokio runtime.
    pub fn wait_for<Wanted: IntoIterator<Item = Quota>>(
        &self,
        quotas: Wanted,
    ) -> impl Future<Output = Result<Permit, TakeError>> + Send + use<Wanted> {
        let (this, wants) = (self.clone(), request::wants(quotas));
        async move { this.wait_in_line(wants?, &Rank::default(), None).await }
    }

    /// Every quota, in order of name.
    pub fn status(&self) -> Vec<QuotaStatus> {
        self.0.0.state.lock().ledger.status()
    }

    /// Whether both are the same set.
    #[cfg(feature = "admin")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn with<Result>(&self, work: impl FnOnce(&mut State, Instant) -> Result) -> Result {
        self.0.0.with(work)
    }

    pub(super) fn commit(&self, account: AccountId, prepared: Prepared) {
        self.with(|state, now| state.ledger.apply(now, account, prepared));
        self.start_stores();
    }

    pub(super) fn save(&self) -> SavedQuotas {
        self.0.0.save()
    }

    pub(super) fn start_stores(&self) {
        self.0.0.start_stores();
    }

    /// `run` is the run in which it waits, if any.
    pub(super) async fn wait_in_line(
        &self,
        wants: Vec<Quota>,
        rank: &Rank,
        run: Option<(Caller, u64)>,
    ) -> Result<Permit, TakeError> {
        let mut place = Place { quotas: self, id: None };
        let turn = Arc::new(Notify::new());
        loop {
            let taken = self.with(|state, now| {
                let id = place.id.unwrap_or_else(|| state.new_id());
                let taken = state.ledger.take(now, Some(&Caller::Task(id)), wants.iter().cloned());
                if taken.as_ref().is_err_and(TakeError::is_refusal) {
                    place.id = Some(id);
                    state.tasks.insert(id, turn.clone());
                    state.ledger.set_rank(&Caller::Task(id), rank);
                    state.ledger.settle(now, &Caller::Task(id), true);
                }
                taken
            });
            match taken {
                Err(error) if error.is_refusal() => {}
                taken => return Ok(Permit::new(self, taken?, run)),
            }
            assert!(runtime::Handle::try_current().is_ok(), "waiting for a quota needs a tokio runtime");
            turn.notified().await;
        }
    }
}

/// A future's place in line, which it leaves however it ends.
struct Place<'a> {
    quotas: &'a Quotas,
    id: Option<u64>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.quotas.with(|state, now| {
            state.tasks.remove(&id);
            super::line::shrink(&mut state.tasks);
            state.ledger.forget(now, &Caller::Task(id));
        });
    }
}

impl Default for Quotas {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Quotas {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Quotas").finish_non_exhaustive()
    }
}
