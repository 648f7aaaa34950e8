//! The cost of a component's types, instantiations and adapters.
//!
//! A type may name an earlier one twice, and a component may instantiate an earlier one twice, so each can
//! double with a few bytes. wasmtime walks them in full at every use. Here each item keeps its expanded size,
//! and every use of it counts that much toward the limit on declarations.

use std::collections::HashMap;
use std::rc::Rc;

use wasmparser::{
    BinaryReader, BinaryReaderError, CanonicalFunction, ComponentAlias, ComponentDefinedType,
    ComponentExport, ComponentExternalKind as Kind, ComponentInstance, ComponentOuterAliasKind,
    ComponentType, ComponentTypeRef, ComponentValType, Encoding, Instance, InstanceTypeDeclaration, Parser,
    Payload, PrimitiveValType, TypeBounds,
};

use super::function::Work;
use super::{NESTING, PARTS, Totals, check_encoding, module};
use crate::policy::error::{PolicyErrorKind, Refusal};

/// The bytes that start these in the binary format.
const TYPE_DECLARATION: u8 = 0x01;
const COMPONENT_TYPE: u8 = 0x41;
const INSTANCE_TYPE: u8 = 0x42;

/// What each of these adds to an adapter, the function that copies values from one component to another.
const CALL: Work = Work::new(400, 8);
const FIELD: Work = Work::new(20, 0);
const CASE: Work = Work::new(60, 4);
const LIST: Work = Work::new(1200, 30);

pub(super) fn measure(bytes: &[u8]) -> Result<Totals, Refusal> {
    let mut reader = Reader { bytes, totals: Totals::default(), scope: Scope::default(), outer: Vec::new() };
    reader.component(&mut Parser::new(0).parse_all(bytes))?;
    Ok(reader.totals)
}

/// A type, function, instance, module or component.
#[derive(Clone, Default)]
struct Item {
    /// The bytes that declare it, with all that it names written out.
    size: u64,
    /// For a type or function, the work of an adapter for it. For a component, that of all its adapters.
    work: Work,
    /// For a component, how many adapters and trampolines each instance of it has.
    functions: u64,
    /// Whether the outermost component imports it, or an instance that it is part of.
    is_from_host: bool,
    exports: Option<Rc<HashMap<String, Item>>>,
}

impl Item {
    fn plain(work: Work) -> Self {
        Self { size: 1, work, ..Self::default() }
    }

    /// Adds a field, case, parameter or export.
    fn include(&mut self, name: &str, part: &Self) {
        self.size = self.size.saturating_add(part.size).saturating_add(1 + name.len() as u64);
        self.work.add(part.work, 1);
    }

    fn instance(exports: HashMap<String, Self>) -> Self {
        let mut instance = Self::plain(Work::default());
        for (name, export) in &exports {
            instance.include(name, export);
        }
        Self { exports: Some(Rc::new(exports)), ..instance }
    }
}

/// The index spaces of a component or an instance type.
#[derive(Default)]
struct Scope {
    /// By [`Kind`].
    items: [Vec<Item>; 6],
    exports: HashMap<String, Item>,
    /// The adapters and trampolines of each instance, with those of the components that it instantiates.
    adapters: Work,
    functions: u64,
}

impl Scope {
    fn get(&self, kind: Kind, index: u32) -> Item {
        self.items[kind as usize].get(index as usize).cloned().unwrap_or_default()
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    totals: Totals,
    scope: Scope,
    /// The scopes around the current one, the innermost last.
    outer: Vec<Scope>,
}

impl<'a> Reader<'a> {
    /// Reads a component from its payloads, up to its end.
    fn component(
        &mut self,
        payloads: &mut impl Iterator<Item = Result<Payload<'a>, BinaryReaderError>>,
    ) -> Result<(), Refusal> {
        while let Some(payload) = payloads.next().transpose()? {
            check_encoding(&payload, Encoding::Component)?;
            self.totals.add_declarations(module::declared_bytes(&payload))?;
            match payload {
                Payload::End(_) => break,
                Payload::ModuleSection { .. } => {
                    PARTS.add(&mut self.totals.parts, 1)?;
                    let size = module::measure(payloads, &mut self.totals)?;
                    self.scope.items[Kind::Module as usize].push(Item { size, ..Item::default() });
                }
                Payload::ComponentSection { .. } => {
                    PARTS.add(&mut self.totals.parts, 1)?;
                    let before = self.totals.declarations;
                    let inner = self.nested(|reader| reader.component(payloads))?;
                    self.scope.items[Kind::Component as usize].push(Item {
                        size: self.totals.declarations - before,
                        work: inner.adapters,
                        functions: inner.functions,
                        is_from_host: false,
                        exports: Some(Rc::new(inner.exports)),
                    });
                }
                payload => self.section(payload)?,
            }
        }
        Ok(())
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Refusal>) -> Result<Scope, Refusal> {
        self.outer.push(std::mem::take(&mut self.scope));
        NESTING.check(self.outer.len() as u64)?;
        read(self)?;
        Ok(std::mem::replace(&mut self.scope, self.outer.pop().expect("pushed above")))
    }

    fn section(&mut self, payload: Payload<'a>) -> Result<(), Refusal> {
        match payload {
            Payload::ComponentTypeSection(types) => {
                let range = types.range();
                let mut input = BinaryReader::new(&self.bytes[range.clone()], range.start);
                for _ in 0..input.read_var_u32()? {
                    self.define_type(&mut input)?;
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    let (kind, item) = self.described(import?.ty)?;
                    self.define(kind, Item { is_from_host: self.outer.is_empty(), ..item })?;
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases {
                    self.alias(alias?)?;
                }
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    self.canonical(&function?)?;
                }
            }
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    if let Instance::Instantiate { module_index, .. } = instance? {
                        self.used(Kind::Module, module_index)?;
                    }
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances {
                    let instance = self.instance(instance?)?;
                    self.define(Kind::Instance, instance)?;
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    let item = self.exported(&export)?;
                    self.scope.exports.insert(export.name.name.into(), item.clone());
                    self.define(export.kind, item)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn define(&mut self, kind: Kind, item: Item) -> Result<(), Refusal> {
        self.totals.add_declarations(item.size)?;
        self.scope.items[kind as usize].push(item);
        Ok(())
    }

    fn used(&mut self, kind: Kind, index: u32) -> Result<Item, Refusal> {
        let item = self.scope.get(kind, index);
        self.totals.add_declarations(item.size)?;
        Ok(item)
    }

    /// Reads an instance type one declaration at a time, because wasmparser's own reader recurses until the
    /// stack overflows.
    fn define_type(&mut self, input: &mut BinaryReader<'a>) -> Result<(), Refusal> {
        let ty = match input.clone().read_u8()? {
            COMPONENT_TYPE => return Err(unmeasurable()),
            INSTANCE_TYPE => {
                input.read_u8()?;
                let inner = self.nested(|reader| {
                    (0..input.read_var_u32()?).try_for_each(|_| reader.declaration(input))
                })?;
                Item::instance(inner.exports)
            }
            _ => match input.read()? {
                ComponentType::Defined(ty) => self.value_type(&ty),
                ComponentType::Func(ty) => {
                    let values = ty.params.iter().copied().chain(ty.result.map(|result| ("", result)));
                    self.compound(CALL, FIELD, values.map(|(name, ty)| (name, Some(ty))))
                }
                _ => Item::plain(FIELD),
            },
        };
        self.define(Kind::Type, ty)
    }

    fn declaration(&mut self, input: &mut BinaryReader<'a>) -> Result<(), Refusal> {
        if input.clone().read_u8()? == TYPE_DECLARATION {
            input.read_u8()?;
            return self.define_type(input);
        }
        match input.read()? {
            InstanceTypeDeclaration::Alias(alias) => self.alias(alias),
            InstanceTypeDeclaration::Export { name, ty } => {
                let (kind, item) = self.described(ty)?;
                self.scope.exports.insert(name.name.into(), item.clone());
                self.define(kind, item)
            }
            InstanceTypeDeclaration::CoreType(_) | InstanceTypeDeclaration::Type(_) => Ok(()),
        }
    }

    fn value_type(&self, ty: &ComponentDefinedType<'_>) -> Item {
        use ComponentDefinedType::*;
        let none = Work::default();
        match *ty {
            Primitive(ty) => self.value(ComponentValType::Primitive(ty)),
            Record(ref fields) => {
                self.compound(none, FIELD, fields.iter().map(|&(name, ty)| (name, Some(ty))))
            }
            Tuple(ref fields) => self.compound(none, FIELD, fields.iter().map(|&ty| ("", Some(ty)))),
            Variant(ref cases) => self.compound(none, CASE, cases.iter().map(|case| (case.name, case.ty))),
            Option(ty) => self.compound(none, CASE, [("", None), ("", Some(ty))]),
            Result { ok, err } => self.compound(none, CASE, [("", ok), ("", err)]),
            Flags(ref names) | Enum(ref names) => {
                self.compound(CASE, none, names.iter().map(|&name| (name, None)))
            }
            List(ty) => self.compound(LIST, none, [("", Some(ty))]),
            Own(_) | Borrow(_) => Item::plain(CASE),
            // The engine has these turned off, so the validator refuses them.
            Map(..) | FixedLengthList(..) | Future(_) | Stream(_) => Item::default(),
        }
    }

    fn compound<'n>(
        &self,
        whole: Work,
        each: Work,
        parts: impl IntoIterator<Item = (&'n str, Option<ComponentValType>)>,
    ) -> Item {
        let mut compound = Item::plain(whole);
        for (name, ty) in parts {
            compound.include(name, &ty.map(|ty| self.value(ty)).unwrap_or_default());
            compound.work.add(each, 1);
        }
        compound
    }

    fn value(&self, ty: ComponentValType) -> Item {
        match ty {
            ComponentValType::Primitive(PrimitiveValType::String) => Item::plain(LIST),
            ComponentValType::Primitive(PrimitiveValType::Char) => Item::plain(CASE),
            ComponentValType::Primitive(_) => Item::plain(Work::default()),
            ComponentValType::Type(index) => self.scope.get(Kind::Type, index),
        }
    }

    /// An item of which only the type is given.
    fn described(&self, ty: ComponentTypeRef) -> Result<(Kind, Item), Refusal> {
        Ok(match ty {
            ComponentTypeRef::Module(_) | ComponentTypeRef::Component(_) => return Err(unmeasurable()),
            ComponentTypeRef::Func(index) => (Kind::Func, self.scope.get(Kind::Type, index)),
            ComponentTypeRef::Instance(index) => (Kind::Instance, self.scope.get(Kind::Type, index)),
            ComponentTypeRef::Value(ty) => (Kind::Value, self.value(ty)),
            ComponentTypeRef::Type(TypeBounds::Eq(index)) => (Kind::Type, self.scope.get(Kind::Type, index)),
            ComponentTypeRef::Type(TypeBounds::SubResource) => (Kind::Type, Item::plain(FIELD)),
        })
    }

    fn exported(&mut self, export: &ComponentExport<'_>) -> Result<Item, Refusal> {
        if let Some(ty) = export.ty {
            let (_, ascribed) = self.described(ty)?;
            self.totals.add_declarations(ascribed.size)?;
        }
        self.used(export.kind, export.index)
    }

    fn alias(&mut self, alias: ComponentAlias<'_>) -> Result<(), Refusal> {
        match alias {
            ComponentAlias::CoreInstanceExport { .. } => Ok(()),
            ComponentAlias::InstanceExport { kind, instance_index, name } => {
                let Item { exports, is_from_host, .. } = self.scope.get(Kind::Instance, instance_index);
                let item = exports.and_then(|exports| exports.get(name).cloned()).unwrap_or_default();
                self.define(kind, Item { is_from_host, ..item })
            }
            ComponentAlias::Outer { kind, count, index } => {
                let kind = match kind {
                    ComponentOuterAliasKind::CoreType => return Ok(()),
                    ComponentOuterAliasKind::CoreModule => Kind::Module,
                    ComponentOuterAliasKind::Type => Kind::Type,
                    ComponentOuterAliasKind::Component => Kind::Component,
                };
                let scope = self.outer.iter().chain([&self.scope]).nth_back(count as usize);
                self.define(kind, scope.map(|scope| scope.get(kind, index)).unwrap_or_default())
            }
        }
    }

    fn canonical(&mut self, function: &CanonicalFunction) -> Result<(), Refusal> {
        let work = match *function {
            CanonicalFunction::Lift { type_index, .. } => {
                let ty = self.scope.get(Kind::Type, type_index);
                return self.define(Kind::Func, Item { is_from_host: false, ..ty });
            }
            CanonicalFunction::Lower { func_index, .. } => {
                let function = self.used(Kind::Func, func_index)?;
                self.totals.cost.is_composed |= !function.is_from_host;
                function.work
            }
            _ => CALL,
        };
        self.totals.add_function(work)?;
        // Each has a trampoline too.
        self.totals.add_repeated(1, Work::default())?;
        self.scope.adapters.add(Work { cost: work.time(), ..work }, 1);
        self.scope.functions += 2;
        Ok(())
    }

    fn instance(&mut self, instance: ComponentInstance<'_>) -> Result<Item, Refusal> {
        match instance {
            ComponentInstance::Instantiate { component_index, args } => {
                for argument in &args {
                    self.used(argument.kind, argument.index)?;
                }
                let component = self.used(Kind::Component, component_index)?;
                // Each instance gets adapters of its own.
                self.totals.add_repeated(component.functions, component.work)?;
                self.scope.adapters.add(component.work, 1);
                self.scope.functions += component.functions;
                Ok(Item::instance(component.exports.as_deref().cloned().unwrap_or_default()))
            }
            ComponentInstance::FromExports(exports) => {
                let exports =
                    exports.iter().map(|export| Ok((export.name.name.into(), self.exported(export)?)));
                Ok(Item::instance(exports.collect::<Result<_, Refusal>>()?))
            }
        }
    }
}

/// The cost of a module or component that is passed in is not known where it is instantiated.
fn unmeasurable() -> Refusal {
    PolicyErrorKind::Incompatible.because(
        "it imports a module or a component, or declares the type of one, which the sandbox does not offer; \
         define each where it is instantiated",
    )
}
