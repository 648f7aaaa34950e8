//! Estimates what compiling a component would cost, and refuses one that is past a limit.
//!
//! The compiler has no limits of its own, cannot be interrupted, and aborts the process when it runs out of
//! memory or stack. So a component is read once beforehand, in time that is linear in its size. `function`
//! weighs instructions, `module` adds what a core module defines, and `component` follows types and
//! instantiations, of which a few bytes can stand for an exponential amount.
//!
//! A unit of cost is about 250 bytes of the compiler's memory, and a microsecond of its time. The weights
//! were measured on wasmtime 48. `tests/sandbox/compiling.rs` compiles the worst known shapes just under the
//! limits, which shows whether the weights still hold after an upgrade.
//!
//! Core modules are validated here, and the rest is not. What parses but is invalid, such as an index that is
//! out of range, is left for the compiler, whose validator stops at that same place.

mod component;
mod function;
mod module;

use wasmparser::{BinaryReaderError, Encoding, Payload};

use super::error::{PolicyErrorKind, Refusal};
use super::limits::{MIB, TABLE_ELEMENTS};

/// A bound on one measure of a component.
struct Limit {
    /// The name of the measure, as docs/sandbox.md has it.
    what: &'static str,
    max: u64,
}

const FUNCTION_BYTES: Limit = Limit { what: "bytes in one function", max: MIB as u64 };
const FUNCTION_COST: Limit = Limit { what: "units of cost in one function", max: 600_000 };
const LOOP_DEPTH: Limit = Limit { what: "levels of nested loops", max: 32 };
const SIGNATURE: Limit = Limit { what: "parameters and results in one signature", max: 128 };
const CODE_BYTES: Limit = Limit { what: "bytes of code", max: 16 * MIB as u64 };
const FUNCTIONS: Limit = Limit { what: "functions", max: 36_000 };
const TOTAL_COST: Limit = Limit { what: "units of cost in all", max: 40_000_000 };
/// Leaves a quarter of 1 GiB for the rest of the process, and for a weight that is too low.
const MEMORY: Limit = Limit { what: "MiB of memory, as estimated", max: 750 };
const DATA_BYTES: Limit = Limit { what: "bytes of initial memory contents", max: 32 * MIB as u64 };
const TABLE_SIZE: Limit = Limit { what: "table elements", max: TABLE_ELEMENTS as u64 };
const PARTS: Limit = Limit { what: "nested modules and components", max: 256 };
const NESTING: Limit = Limit { what: "levels of nested components or instance types", max: 16 };
const DECLARATIONS: Limit = Limit { what: "bytes of declarations, once expanded", max: 2 * MIB as u64 };

/// The most memory that the compiler was seen to reserve for each of these. A limit on a process's data counts
/// that, and it can be twice what is resident.
const WORKING_BYTES_PER_UNIT: u64 = 480;
const BYTES_PER_FUNCTION: u64 = 5000;
const BYTES_PER_DECLARED_BYTE: u64 = 90;
const COPIES_OF_DATA: u64 = 4;

impl Limit {
    fn check(&self, amount: u64) -> Result<(), Refusal> {
        if amount <= self.max {
            return Ok(());
        }
        Err(PolicyErrorKind::TooLarge.because(format!(
            "it is too costly to compile: it is past the limit of {} {}; build it in release mode, or make it \
             smaller",
            self.max, self.what
        )))
    }

    fn add(&self, sum: &mut u64, amount: u64) -> Result<(), Refusal> {
        *sum = sum.saturating_add(amount);
        self.check(*sum)
    }
}

/// What compiling a component takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// Bounds the time.
    pub total: u64,
    /// Bounds the working memory of each of the compiler's threads.
    pub largest_function: u64,
    /// Whether its parts may call each other through adapters, which copy strings at no cost in fuel.
    pub is_composed: bool,
}

impl Cost {
    /// The most that one component may cost.
    pub const MAX_TOTAL: u64 = TOTAL_COST.max;

    /// Measures a component, and stops at the first limit that it is past.
    pub fn of(component: &[u8]) -> Result<Self, Refusal> {
        let totals = component::measure(component)?;
        let memory = component.len() as u64 + totals.memory_bytes();
        MEMORY.check(memory / MIB as u64)?;
        Ok(totals.cost)
    }
}

/// Sums over the whole file, each within its limit.
#[derive(Debug, Default)]
struct Totals {
    cost: Cost,
    code_bytes: u64,
    output_bytes: u64,
    functions: u64,
    data_bytes: u64,
    table_elements: u64,
    parts: u64,
    declarations: u64,
}

impl Totals {
    /// The compiler's peak, if it works on one function at a time.
    fn memory_bytes(&self) -> u64 {
        self.cost.largest_function * WORKING_BYTES_PER_UNIT
            + self.output_bytes
            + self.functions * BYTES_PER_FUNCTION
            + self.declarations * BYTES_PER_DECLARED_BYTE
            + self.data_bytes * COPIES_OF_DATA
    }

    fn add_cost(&mut self, cost: u64) -> Result<(), Refusal> {
        TOTAL_COST.add(&mut self.cost.total, cost)
    }

    /// Adds a function that the component defines, or that wasmtime writes for it.
    fn add_function(&mut self, work: function::Work) -> Result<(), Refusal> {
        FUNCTION_COST.check(work.cost)?;
        FUNCTIONS.add(&mut self.functions, 1)?;
        self.cost.largest_function = self.cost.largest_function.max(work.cost);
        self.output_bytes += work.output_bytes;
        self.add_cost(work.time())
    }

    /// Adds copies of functions that were each added before, at this cost together.
    fn add_repeated(&mut self, functions: u64, work: function::Work) -> Result<(), Refusal> {
        FUNCTIONS.add(&mut self.functions, functions)?;
        self.output_bytes += work.output_bytes;
        self.add_cost(work.cost)
    }

    fn add_declarations(&mut self, bytes: u64) -> Result<(), Refusal> {
        DECLARATIONS.add(&mut self.declarations, bytes)?;
        self.add_cost(bytes)
    }
}

/// Refuses a header of the wrong kind. The parser believes a header rather than the section that holds it, so
/// what follows would reach a reader that has no limits for it.
fn check_encoding(payload: &Payload<'_>, expected: Encoding) -> Result<(), Refusal> {
    match (payload, expected) {
        (Payload::Version { encoding: Encoding::Component, .. }, Encoding::Module) => {
            Err(Refusal::invalid(&"a section for a core module holds a component"))
        }
        (Payload::Version { encoding: Encoding::Module, .. }, Encoding::Component) => {
            Err(Refusal::invalid(&"a section for a component holds a core module"))
        }
        _ => Ok(()),
    }
}

impl From<BinaryReaderError> for Refusal {
    fn from(error: BinaryReaderError) -> Self {
        Self::invalid(&error)
    }
}
