//! The cost of one core module: its functions, and those that wasmtime writes to call them and to start it.

use std::collections::HashSet;
use std::ops::Range;

use wasmparser::{
    BinaryReaderError, ConstExpr, DataKind, DataSectionReader, Element, ElementItems, ElementKind, Encoding,
    ExternalKind, FuncValidatorAllocations, Operator, Payload, TableInit, TypeRef, ValidPayload, Validator,
};

use super::function::{self, Declared, Signature, Work};
use super::{CODE_BYTES, DATA_BYTES, SIGNATURE, TABLE_SIZE, Totals, check_encoding};
use crate::policy::error::Refusal;
use crate::policy::limits::MIB;

/// What each of these adds to the module's start-up function, beside its constant expression.
const GLOBAL: Work = Work::new(8, 1);
const ELEMENT: Work = Work::new(38, 1);
const SEGMENT: Work = Work::new(120, 4);

const PAGE_BYTES: u64 = 1 << 16;
/// wasmtime may lay out data segments as an image that is smaller than this, or more than half full.
const SPARSE_IMAGE_BYTES: u64 = 16 * MIB as u64;
/// wasmtime holds about four copies of the data while it compiles.
const DATA_BYTES_PER_UNIT: u64 = 64;

/// Measures a module from its payloads, up to its end. Returns the size of the declarations that each of its
/// instances repeats.
pub(super) fn measure<'a>(
    payloads: &mut impl Iterator<Item = Result<Payload<'a>, BinaryReaderError>>,
    totals: &mut Totals,
) -> Result<u64, Refusal> {
    let mut module = Module::default();
    let (mut validator, mut allocations) = (Validator::new(), FuncValidatorAllocations::default());
    let before = totals.declarations;
    for payload in payloads {
        let payload = payload?;
        check_encoding(&payload, Encoding::Module)?;
        totals.add_declarations(declared_bytes(&payload))?;
        module.add(&payload, totals)?;
        // The payload is within the limits by now, so the validator's own work is bounded.
        match validator.payload(&payload)? {
            ValidPayload::Func(function, body) => {
                let mut checking = function.into_validator(std::mem::take(&mut allocations));
                totals.add_function(function::measure(&body, &mut checking, &module.declared)?)?;
                allocations = checking.into_allocations();
            }
            ValidPayload::End(_) => break,
            _ => {}
        }
    }
    for &index in &module.escaping {
        totals.add_function(module.declared.of_function(index).overhead())?;
    }
    totals.add_function(module.start_up)?;
    Ok(totals.declarations - before)
}

/// The part of a payload that counts as declarations. Code and data have limits of their own.
pub(super) fn declared_bytes(payload: &Payload<'_>) -> u64 {
    const SECTION: u64 = 8;
    match payload {
        Payload::DataSection(segments) => SECTION + 4 * u64::from(segments.count()),
        Payload::CodeSectionStart { .. }
        | Payload::CustomSection(_)
        | Payload::ModuleSection { .. }
        | Payload::ComponentSection { .. } => SECTION,
        _ => payload.as_section().map_or(0, |(_, range)| SECTION + range.len() as u64),
    }
}

#[derive(Default)]
struct Module {
    declared: Declared,
    imported_functions: u32,
    /// Functions that can be called from outside, each of which gets a trampoline.
    escaping: HashSet<u32>,
    /// The initial size of each memory in bytes, or none for one that is imported.
    memories: Vec<Option<u64>>,
    /// The function that initialises globals, tables and memories.
    start_up: Work,
}

impl Module {
    fn add(&mut self, payload: &Payload<'_>, totals: &mut Totals) -> Result<(), Refusal> {
        match payload {
            Payload::TypeSection(types) => {
                for ty in types.clone().into_iter_err_on_gc_types() {
                    let ty = ty?;
                    let (params, results) = (ty.params().len() as u64, ty.results().len() as u64);
                    SIGNATURE.check(params + results)?;
                    let signature = Signature { params, results };
                    // Each type has a trampoline for calls to the host.
                    totals.add_function(signature.overhead())?;
                    self.declared.types.push(signature);
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    match import?.ty {
                        TypeRef::Func(ty) | TypeRef::FuncExact(ty) => {
                            self.declare_function(ty);
                            self.imported_functions += 1;
                        }
                        TypeRef::Memory(memory) => {
                            self.declared.has_64_bit_memory |= memory.memory64;
                            self.memories.push(None);
                        }
                        _ => {}
                    }
                }
            }
            Payload::FunctionSection(types) => {
                for ty in types.clone() {
                    self.declare_function(ty?);
                }
            }
            Payload::TableSection(tables) => {
                for table in tables.clone() {
                    let table = table?;
                    TABLE_SIZE.add(&mut totals.table_elements, table.ty.initial)?;
                    if let TableInit::Expr(value) = table.init {
                        self.initialize(SEGMENT, &value)?;
                    }
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    let memory = memory?;
                    self.declared.has_64_bit_memory |= memory.memory64;
                    self.memories.push(Some(memory.initial.saturating_mul(PAGE_BYTES)));
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals.clone() {
                    self.initialize(GLOBAL, &global?.init_expr)?;
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports.clone() {
                    let export = export?;
                    if export.kind == ExternalKind::Func {
                        self.escape(export.index);
                    }
                }
            }
            Payload::ElementSection(segments) => {
                for segment in segments.clone() {
                    self.add_elements(segment?)?;
                }
            }
            Payload::DataSection(segments) => self.add_data(segments.clone(), totals)?,
            Payload::CodeSectionEntry(body) => {
                CODE_BYTES.add(&mut totals.code_bytes, body.range().len() as u64)?
            }
            _ => {}
        }
        Ok(())
    }

    fn declare_function(&mut self, ty: u32) {
        let signature = self.declared.of_type(ty);
        self.declared.functions.push(signature);
    }

    fn escape(&mut self, function: u32) {
        if function >= self.imported_functions {
            self.escaping.insert(function);
        }
    }

    /// Adds a step to the start-up function, with the expression that it evaluates.
    fn initialize(&mut self, step: Work, value: &ConstExpr<'_>) -> Result<(), Refusal> {
        self.start_up.add(step, 1);
        self.start_up.add(function::measure_constant(value.get_operators_reader())?, 1);
        if let Operator::RefFunc { function_index } = value.get_operators_reader().read()? {
            self.escape(function_index);
        }
        Ok(())
    }

    fn add_elements(&mut self, segment: Element<'_>) -> Result<(), Refusal> {
        match &segment.kind {
            ElementKind::Active { offset_expr, .. } => self.initialize(SEGMENT, offset_expr)?,
            ElementKind::Passive | ElementKind::Declared => self.start_up.add(SEGMENT, 1),
        }
        match segment.items {
            ElementItems::Functions(functions) => {
                for function in functions {
                    self.start_up.add(ELEMENT, 1);
                    self.escape(function?);
                }
            }
            ElementItems::Expressions(_, values) => {
                for value in values {
                    self.initialize(ELEMENT, &value?)?;
                }
            }
        }
        Ok(())
    }

    /// wasmtime makes an image of each memory, or else writes code that copies each segment. The bytes are
    /// charged as if it made every image that it could, and the code unless it is sure to make them all.
    fn add_data(&mut self, segments: DataSectionReader<'_>, totals: &mut Totals) -> Result<(), Refusal> {
        let mut images = vec![Image::default(); self.memories.len()];
        let (mut bytes, mut copying, mut may_copy) = (0, Work::default(), false);
        for segment in segments {
            let segment = segment?;
            let length = segment.data.len() as u64;
            let DataKind::Active { memory_index, offset_expr } = segment.kind else {
                bytes += length;
                continue;
            };
            copying.add(SEGMENT, 1);
            copying.add(function::measure_constant(offset_expr.get_operators_reader())?, 1);
            // A long expression would escape the limit on declarations, which leaves this section out.
            totals.add_declarations(offset_expr.get_binary_reader().bytes_remaining() as u64)?;
            let Some(size) = self.memories.get(memory_index as usize).copied().flatten() else {
                (may_copy, bytes) = (true, bytes + length);
                continue;
            };
            let place = constant(&offset_expr).map(|start| start..start + length);
            let place = place.filter(|place| place.end <= size);
            may_copy |= place.is_none();
            images[memory_index as usize].cover(place.unwrap_or(0..size), length);
        }
        self.start_up.add(SEGMENT, images.len() as u64);
        if may_copy || !images.iter().all(Image::is_dense) {
            self.start_up.add(copying, 1);
        }
        bytes += images.iter().map(Image::max_bytes).sum::<u64>();
        DATA_BYTES.add(&mut totals.data_bytes, bytes)?;
        totals.add_cost(bytes / DATA_BYTES_PER_UNIT)
    }
}

/// The value of an offset that is a plain 32-bit number. Any other may be anywhere in its memory.
fn constant(offset: &ConstExpr<'_>) -> Option<u64> {
    let mut operators = offset.get_operators_reader();
    match (operators.read().ok()?, operators.read().ok()?) {
        (Operator::I32Const { value }, Operator::End) => Some(value.cast_unsigned().into()),
        _ => None,
    }
}

/// The part of one memory that its data segments may cover.
#[derive(Clone, Default)]
struct Image {
    span: Option<Range<u64>>,
    bytes: u64,
}

impl Image {
    /// Adds a segment of `length` bytes, which lies somewhere in `place`.
    fn cover(&mut self, place: Range<u64>, length: u64) {
        self.bytes += length;
        let span = self.span.get_or_insert(place.clone());
        *span = span.start.min(place.start)..span.end.max(place.end);
    }

    fn extent(&self) -> u64 {
        self.span.as_ref().map_or(0, |span| span.end - span.start)
    }

    fn max_extent(&self) -> u64 {
        SPARSE_IMAGE_BYTES.max(2 * self.bytes)
    }

    fn is_dense(&self) -> bool {
        self.extent() < self.max_extent()
    }

    /// The most that the data can take, as segments or as an image that is padded to a page at each end.
    fn max_bytes(&self) -> u64 {
        if self.bytes == 0 {
            return 0;
        }
        self.extent().min(self.max_extent()).max(self.bytes) + 2 * PAGE_BYTES
    }
}
