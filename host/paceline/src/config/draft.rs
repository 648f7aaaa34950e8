//! From a document to a config: fetch each policy, then start them all at once.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZero;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use toml::Spanned;
use toml::de::DeTable;

use super::source::Pulls;
use super::spec::{Links, PolicySpec, QuotaSpec, ShadowSpec, to_json};
use super::{Config, ConfigError, Document, QuotaConfig, Shadows, Span, default_policy, ranges};
use crate::policy::{Guest, Host, Policy, PolicyError, PolicyErrorKind, Slot};

/// The policies that have been fetched for a document and not yet started.
pub(super) struct Draft<'a> {
    document: &'a Document,
    fetched: BTreeMap<String, Policy>,
    pub pulls: Pulls,
    uses: Vec<Use>,
}

/// One policy in one slot. A default that the file leaves out has no place.
struct Use {
    policy: Policy,
    slot: Slot,
    policy_at: Option<Range<usize>>,
    settings_at: Option<Range<usize>>,
}

impl<'a> Draft<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, fetched: BTreeMap::new(), pulls: Pulls::default(), uses: Vec::new() }
    }

    /// The numbers and the plain tables, with the default policies.
    pub fn without_policies(&self, root: &DeTable<'_>) -> Result<Config, ConfigError> {
        let (file, default) = (self.document, Config::default());
        // In code, 0 stands for a number that is not set. A file says that by leaving it out.
        let workers = file.get(root, "workers")?;
        workers.map_or(Ok(()), ranges::workers).map_err(|problem| file.error_under(&["workers"], problem))?;
        Ok(Config {
            workers: workers.unwrap_or(default.workers),
            max_delay: file.get::<Span>(root, "max_delay")?.map_or(default.max_delay, Into::into),
            timeout: file.get::<Span>(root, "timeout")?.map(Into::into),
            cancel_on: file.get(root, "cancel_on")?.unwrap_or_default(),
            max_keys: file.get(root, "max_keys")?.unwrap_or(default.max_keys),
            health: file.get(root, "health")?.unwrap_or_default(),
            sandbox: file.get(root, "sandbox")?.unwrap_or_default(),
            host_labels: file.get(root, "host_labels")?.unwrap_or_default(),
            ..default
        })
    }

    /// The whole config, whose policies have yet to be started.
    pub fn config(&mut self) -> Result<Config, ConfigError> {
        let file = self.document;
        let root = &file.root();
        file.check_keys(root)?;
        let mut config = self.without_policies(root)?;
        config.dedup = self.slot(root, Slot::Dedup)?.remove(0);
        config.limit = self.slot(root, Slot::Limit)?;
        config.backoff = self.slot(root, Slot::Backoff)?.remove(0);
        // Most controllers have no pool, and should not wait for its default to compile.
        config.balance = self.single(Slot::Balance, file.get(root, "balance")?)?.unwrap_or(config.balance);
        for (name, links) in file.get::<BTreeMap<String, _>>(root, "quota")?.unwrap_or_default() {
            config.quotas.insert(name, self.quota(&links)?);
        }
        config.shadow = self.shadows(file.get(root, "shadow")?.unwrap_or_default())?;
        config.check_ranges().map_err(|error| file.error_under(&error.path, error.problem))?;
        Ok(config)
    }

    fn slot(&mut self, root: &DeTable<'_>, slot: Slot) -> Result<Vec<Policy>, ConfigError> {
        match self.document.get(root, slot.as_str())? {
            Some(links) => self.chain(slot, &links),
            None => Ok(vec![self.link(slot, None, &PolicySpec::default())?]),
        }
    }

    fn shadows(&mut self, spec: ShadowSpec) -> Result<Shadows, ConfigError> {
        let mut shadows = Shadows {
            dedup: self.single(Slot::Dedup, spec.dedup)?,
            limit: spec.limit.map_or(Ok(Vec::new()), |links| self.chain(Slot::Limit, &links))?,
            backoff: self.single(Slot::Backoff, spec.backoff)?,
            balance: self.single(Slot::Balance, spec.balance)?,
            quotas: BTreeMap::new(),
        };
        for (name, links) in spec.quota {
            shadows.quotas.insert(name, self.chain(Slot::Quota, &links)?);
        }
        Ok(shadows)
    }

    fn single(&mut self, slot: Slot, links: Option<Spanned<Links>>) -> Result<Option<Policy>, ConfigError> {
        links.map_or(Ok(None), |links| Ok(self.chain(slot, &links)?.pop()))
    }

    /// At least one policy, and no more where the slot takes only one.
    pub fn chain(&mut self, slot: Slot, links: &Spanned<Links>) -> Result<Vec<Policy>, ConfigError> {
        self.check_length(slot, links)?;
        Links::each(links).map(|(at, spec)| self.link(slot, Some(at), spec)).collect()
    }

    fn check_length<T>(&self, slot: Slot, links: &Spanned<Links<T>>) -> Result<(), ConfigError> {
        let fits = match (slot, Links::each(links).len()) {
            (Slot::Limit | Slot::Quota, length) => ranges::links(length),
            (_, 1) => Ok(()),
            (_, length) => Err(format!("takes one policy, not {length}; only limit and quota take several")),
        };
        fits.map_err(|problem| self.document.error_at(links.span(), problem))
    }

    pub fn quota(&mut self, links: &Spanned<Links<QuotaSpec>>) -> Result<QuotaConfig, ConfigError> {
        self.check_length(Slot::Quota, links)?;
        let specs = || Links::each(links).map(|(_, spec)| spec);
        let store = self.only(specs().filter_map(|spec| spec.store.as_ref()))?;
        let fallback = self.only(specs().filter_map(|spec| spec.fallback.as_ref()))?;
        let policies = Links::each(links).map(|(at, spec)| self.link(Slot::Quota, Some(at), &spec.policy()));
        let mut quota = QuotaConfig::new(policies.collect::<Result<Vec<_>, _>>()?);
        quota.store = store.map(|store| store.get_ref().clone());
        if let Some(links) = fallback.filter(|links| Links::each(links).len() > 0) {
            quota.fallback = self.chain(Slot::Quota, links)?;
        }
        Ok(quota)
    }

    fn only<'s, T>(
        &self,
        mut values: impl Iterator<Item = &'s Spanned<T>>,
    ) -> Result<Option<&'s Spanned<T>>, ConfigError> {
        let first = values.next();
        let Some(second) = values.next() else { return Ok(first) };
        Err(self
            .document
            .error_at(second.span(), "holds for the whole quota; give it in one of its tables only"))
    }

    fn link(
        &mut self,
        slot: Slot,
        table: Option<Range<usize>>,
        spec: &PolicySpec,
    ) -> Result<Policy, ConfigError> {
        let mut policy = match &spec.policy {
            Some(name) => self.fetch(name)?,
            None => default_policy(slot),
        };
        if let Some(settings) = &spec.settings {
            let json = to_json(settings.get_ref()).map_err(|problem| {
                self.document.error_at(self.document.setting_named(settings.span(), &problem), problem)
            })?;
            policy = policy.settings(json);
        }
        let policy_at = spec.policy.as_ref().map(Spanned::span).or(table);
        let settings_at = spec.settings.as_ref().map(Spanned::span);
        self.uses.push(Use { policy: policy.clone(), slot, policy_at, settings_at });
        Ok(policy)
    }

    pub fn fetch(&mut self, name: &Spanned<String>) -> Result<Policy, ConfigError> {
        if let Some(policy) = self.fetched.get(name.get_ref()) {
            return Ok(policy.clone());
        }
        let policy = self.document.files.fetch(name.get_ref(), &mut self.pulls).map_err(|why| {
            self.document.error_at(name.span(), why.problem).temporary(why.temporary).of_policy(why.kind)
        })?;
        self.fetched.insert(name.get_ref().clone(), policy.clone());
        Policy::check_together(self.fetched.values()).map_err(|problem| {
            self.document.error_at(name.span(), problem).of_policy(Some(PolicyErrorKind::TooLarge))
        })?;
        Ok(policy)
    }

    /// The digests of the policies that have been fetched.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        self.fetched.values().map(Policy::digest)
    }

    /// Starts each policy once, on all cores, and reports the first that fails.
    pub fn start(&self, host: &Host) -> Result<(), ConfigError> {
        let mut seen = HashSet::new();
        let uses: Vec<_> =
            self.uses.iter().filter(|it| seen.insert((it.slot, it.policy.fingerprint()))).collect();
        let errors: Vec<OnceLock<PolicyError>> = uses.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let work = || loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(it) = uses.get(index) else { return };
            if let Err(error) = Guest::start(&it.policy, it.slot, host) {
                errors[index].get_or_init(|| error);
            }
        };
        thread::scope(|scope| {
            // More threads than cores, so that the three defaults compile side by side.
            let threads = thread::available_parallelism().map_or(1, NonZero::get).max(3).min(uses.len());
            for _ in 1..threads {
                // If a thread cannot be had, the others do its share.
                let _ = thread::Builder::new().name("paceline-load".into()).spawn_scoped(scope, work);
            }
            work();
        });
        match uses.iter().zip(&errors).find_map(|(it, error)| Some((it, error.get()?))) {
            Some((it, error)) => Err(self.refusal(it, error)),
            None => Ok(()),
        }
    }

    fn refusal(&self, it: &Use, error: &PolicyError) -> ConfigError {
        let settings = it.settings_at.clone().filter(|_| error.kind() == PolicyErrorKind::Settings);
        let setting = settings.map(|settings| self.document.setting_named(settings, error.reason()));
        let located = match setting.or_else(|| it.policy_at.clone()) {
            Some(span) => self.document.error_at(span, error),
            None => self.document.error_under(&["sandbox"], error),
        };
        located.of_policy(Some(error.kind()))
    }
}
