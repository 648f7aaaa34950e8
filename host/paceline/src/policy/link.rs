//! Checks a component's imports and exports against the WIT, and links it.

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre, Linker};

use super::error::{PolicyErrorKind, Refusal};
use super::frame::Frame;
use super::log::shown;
use super::slot::Slot;
use super::{context, pool, wasi};

const PACKAGE: &str = "paceline:policy/";
/// Lookups by this version also find any other with the same major number.
const VERSION: semver::Version = semver::Version::new(1, 1, 0);

/// A component that is ready to instantiate.
pub(super) struct Compiled {
    pub linked: InstancePre<Frame>,
    pub slots: Vec<Slot>,
    pub imports: Vec<String>,
    /// Those of paceline's package.
    pub exports: Vec<String>,
}

impl Compiled {
    pub fn link(component: &Component) -> Result<Self, Refusal> {
        let (engine, shape) = (component.engine(), component.component_type());
        for (name, _) in shape.exports(engine).chain(shape.imports(engine)) {
            check_version(name)?;
        }
        let exports = |interface| component.get_export_index(None, qualified(interface)).is_some();
        let slots: Vec<_> = Slot::ALL.iter().copied().filter(|slot| exports(slot.interface())).collect();
        if slots.is_empty() || !exports("setup") {
            return Err(incompatible(format!(
                "it is a component but not a policy: it must export {}, and one of dedup, limit, backoff \
                 and balance; `paceline new` writes a crate that does",
                qualified("setup")
            )));
        }

        let mut linker = Linker::new(engine);
        let unlinkable = |error: wasmtime::Error| {
            incompatible(format!(
                "it imports something that {} does not offer; upgrade paceline, or rebuild the policy \
                 against this version ({})",
                package(),
                shown(&format!("{error:#}"))
            ))
        };
        linker.instance(&qualified("context")).and_then(context::define).map_err(unlinkable)?;
        linker.instance(&qualified("pool")).and_then(pool::define).map_err(unlinkable)?;
        for (name, import) in shape.imports(engine) {
            match import.ty {
                _ if name.starts_with(PACKAGE) => {}
                ComponentItem::ComponentInstance(items) if name.starts_with("wasi:") => {
                    wasi::define(&mut linker, name, &items).map_err(unlinkable)?;
                }
                ComponentItem::Type(_) => {}
                _ => {
                    return Err(incompatible(format!(
                        "it imports `{}`, which the sandbox does not offer; a policy may import only {} and \
                         WASI, so remove the import or compose in a component that provides it",
                        shown(name),
                        package()
                    )));
                }
            }
        }
        let imports = shape.imports(engine).map(|(name, _)| shown(name)).collect();
        let exports = shape.exports(engine).map(|(name, _)| name).filter(|name| name.starts_with(PACKAGE));
        let exports = exports.map(shown).collect();
        Ok(Self { linked: linker.instantiate_pre(component).map_err(unlinkable)?, slots, imports, exports })
    }

    pub fn check_fills(&self, slot: Slot) -> Result<(), Refusal> {
        if self.slots.contains(&slot) {
            return Ok(());
        }
        let slots: Vec<_> = self.slots.iter().map(|slot| slot.as_str()).collect();
        Err(PolicyErrorKind::WrongSlot.because(format!(
            "it is a {} policy, and cannot fill the {slot} slot; move it, or choose a {slot} policy from \
             `paceline list`",
            slots.join(" or ")
        )))
    }

    /// An exported interface.
    pub fn interface(&self, name: &str) -> Option<ComponentExportIndex> {
        self.linked.component().get_export_index(None, qualified(name))
    }
}

pub(super) fn package() -> String {
    format!("{}@{VERSION}", PACKAGE.trim_end_matches('/'))
}

fn qualified(interface: &str) -> String {
    format!("{PACKAGE}{interface}@{VERSION}")
}

fn check_version(name: &str) -> Result<(), Refusal> {
    let Some(interface) = name.strip_prefix(PACKAGE) else { return Ok(()) };
    let version = interface.split_once('@').and_then(|(_, version)| semver::Version::parse(version).ok());
    let advice = match version {
        Some(version) if version.major == VERSION.major && version.pre.is_empty() => return Ok(()),
        Some(version) if version.major > VERSION.major => "upgrade paceline, or rebuild the policy",
        _ => "rebuild the policy",
    };
    Err(incompatible(format!(
        "it was built for `{}`, and this paceline runs major version {}; {advice} against {}",
        shown(name),
        VERSION.major,
        package()
    )))
}

fn incompatible(reason: String) -> Refusal {
    PolicyErrorKind::Incompatible.because(reason)
}
