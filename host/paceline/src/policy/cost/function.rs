//! The cost of compiling one function.

use wasmparser::{
    BinaryReader, BlockType, FuncValidator, FunctionBody, Operator, OperatorsReader, ValidatorResources,
};

use super::{FUNCTION_BYTES, FUNCTION_COST, LOOP_DEPTH};
use crate::policy::error::Refusal;

/// The compiler keeps some bytes for each pair of a branch and a local, even one that is never read.
const IDLE_PAIRS_PER_UNIT: u64 = 16;
/// It keeps more for each pair of a branch and a value that is alive across it.
const LIVE_PAIRS_PER_UNIT: u64 = 2;
/// For a value that is a parameter of a basic block.
const JOIN_COST: u64 = 5;
/// A larger offset may be past the guard pages, so the access gets a bounds check.
const MAX_UNCHECKED_OFFSET: u64 = 1 << 24;
/// Calls leave the most output for their cost.
const OUTPUT_BYTES_PER_UNIT: u64 = 14;
/// For an instruction that becomes a few machine instructions: this much, and two bytes for each unit.
const PLAIN_OUTPUT_BYTES: u64 = 80;
/// Some passes visit a function's values once for each branch. This many such visits take a unit of time.
const VISITS_PER_UNIT: u64 = 4096;

/// What some instructions ask of the compiler.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub cost: u64,
    /// Places where control splits or joins, with those that an instruction hides, such as a bounds check.
    pub branches: u64,
    /// The machine code and its tables, in all the copies that exist until the whole component is linked.
    pub output_bytes: u64,
}

impl Work {
    pub const fn new(cost: u64, branches: u64) -> Self {
        Self { cost, branches, output_bytes: cost.saturating_mul(OUTPUT_BYTES_PER_UNIT) }
    }

    pub fn add(&mut self, each: Self, times: u64) {
        self.cost = self.cost.saturating_add(each.cost.saturating_mul(times));
        self.branches = self.branches.saturating_add(each.branches.saturating_mul(times));
        self.output_bytes = self.output_bytes.saturating_add(each.output_bytes.saturating_mul(times));
    }

    /// The cost, with the part that takes time but no memory.
    pub fn time(self) -> u64 {
        self.cost.saturating_add(self.cost.saturating_mul(self.branches) / VISITS_PER_UNIT)
    }
}

/// How many values a call passes.
#[derive(Clone, Copy, Default)]
pub(super) struct Signature {
    pub params: u64,
    pub results: u64,
}

impl Signature {
    fn values(self) -> u64 {
        self.params + self.results
    }

    /// The work of a function with an empty body, or of a trampoline.
    pub fn overhead(self) -> Work {
        Work::new(60 + 8 * self.values(), 0)
    }
}

/// What a module declares that the weight of an instruction depends on.
#[derive(Default)]
pub(super) struct Declared {
    pub types: Vec<Signature>,
    pub functions: Vec<Signature>,
    /// Every access to such a memory gets a bounds check.
    pub has_64_bit_memory: bool,
}

impl Declared {
    pub fn of_type(&self, index: u32) -> Signature {
        self.types.get(index as usize).copied().unwrap_or_default()
    }

    /// How many values a block takes and gives.
    fn of_block(&self, ty: BlockType) -> u64 {
        match ty {
            BlockType::Empty => 0,
            BlockType::Type(_) => 1,
            BlockType::FuncType(index) => self.of_type(index).values(),
        }
    }

    pub fn of_function(&self, index: u32) -> Signature {
        self.functions.get(index as usize).copied().unwrap_or_default()
    }
}

/// Measures a function's body. The validator is there to tell how many values are on the stack.
pub(super) fn measure(
    body: &FunctionBody<'_>,
    validator: &mut FuncValidator<ValidatorResources>,
    module: &Declared,
) -> Result<Work, Refusal> {
    FUNCTION_BYTES.check(body.range().len() as u64)?;
    validator.read_locals(&mut body.get_binary_reader())?;
    let (signature, locals) = (module.of_function(validator.index()), u64::from(validator.len_locals()));

    let mut work = signature.overhead();
    let mut flow = Flow::new(locals as usize, signature);
    let (mut stacked_pairs, mut deepest_stack) = (0, 0);
    let mut operators = body.get_operators_reader()?;
    while !operators.eof() {
        let offset = operators.original_position();
        let (operator, weight) = read(&mut operators, module)?;
        work.add(weight, 1);
        FUNCTION_COST.check(work.cost)?;
        validator.op(offset, &operator)?;
        let stack = u64::from(validator.operand_stack_height());
        deepest_stack = deepest_stack.max(stack);
        stacked_pairs += stack * weight.branches;
        flow.follow(&operator, weight, module)?;
    }
    let passing = flow.cost(work.branches) + stacked_pairs / LIVE_PAIRS_PER_UNIT;
    work.add(Work { cost: 1, branches: 0, output_bytes: 5 }, passing);
    work.cost += 3 * deepest_stack + locals + locals * work.branches / IDLE_PAIRS_PER_UNIT;
    Ok(work)
}

/// Measures the expression that gives a global, an offset or a table element its value.
pub(super) fn measure_constant(mut operators: OperatorsReader<'_>) -> Result<Work, Refusal> {
    let mut work = Work::default();
    while !operators.eof() {
        work.add(read(&mut operators, &Declared::default())?.1, 1);
    }
    Ok(work)
}

/// Reads the next instruction, with its weight.
fn read<'a>(operators: &mut OperatorsReader<'a>, module: &Declared) -> Result<(Operator<'a>, Work), Refusal> {
    use Operator::*;
    let mut bytes = operators.get_binary_reader();
    let opcode = bytes.read_u8()?;
    let operator = operators.read()?;
    let (cost, branches) = match &operator {
        LocalGet { .. } | LocalSet { .. } | LocalTee { .. } | Drop | Nop | End => (0, 0),
        I32Const { .. } | I64Const { .. } | F32Const { .. } | F64Const { .. } => (1, 0),
        Block { .. } | Else | Br { .. } | Return | Unreachable => (6, 1),
        If { .. } | BrIf { .. } | BrOnNull { .. } | BrOnNonNull { .. } => (30, 1),
        // Each loop checks the fuel, and joins its values more than once.
        Loop { .. } => (44, 8),
        BrTable { targets } => (30 + 4 * u64::from(targets.len()), 1 + u64::from(targets.len())),
        Call { function_index } | ReturnCall { function_index } => {
            (12 + 4 * module.of_function(*function_index).values(), 0)
        }
        CallIndirect { type_index, .. }
        | ReturnCallIndirect { type_index, .. }
        | CallRef { type_index }
        | ReturnCallRef { type_index } => (80 + 4 * module.of_type(*type_index).values(), 2),
        MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } | MemoryGrow { .. } | TableGet { .. } => {
            (90, 4)
        }
        TableCopy { .. } | TableFill { .. } | TableInit { .. } | TableGrow { .. } => (300, 24),
        _ => match opcode {
            // Integer division and remainder.
            0x6d..=0x70 | 0x7f..=0x82 => (26, 0),
            // Loads and stores.
            0x28..=0x3e
                if module.has_64_bit_memory || offset_of_access(&mut bytes)? > MAX_UNCHECKED_OFFSET =>
            {
                (18, 0)
            }
            0x28..=0x3e => (6, 0),
            // `global.get` and integer additions, of which a linker writes very long functions.
            0x23 | 0x6a | 0x7c => (3, 0),
            // `select`, `global.set` and the other integer instructions, all at the weight of the costliest.
            0x1b | 0x1c | 0x24 | 0x45..=0x5a | 0x67..=0x8a | 0xa7 | 0xac | 0xad | 0xc0..=0xc4 => (8, 0),
            // Floats and vectors, whose NaNs are made canonical, and whatever is left.
            _ => (30, 0),
        },
    };
    let mut work = Work::new(cost, branches);
    if cost > 1 && branches <= 1 && !matches!(operator, Call { .. } | ReturnCall { .. }) {
        work.output_bytes = PLAIN_OUTPUT_BYTES + 2 * cost;
    }
    Ok((operator, work))
}

/// Reads what follows the opcode of a load or a store.
fn offset_of_access(bytes: &mut BinaryReader<'_>) -> Result<u64, Refusal> {
    const NAMES_A_MEMORY: u32 = 1 << 6;
    if bytes.read_var_u32()? & NAMES_A_MEMORY != 0 {
        bytes.read_var_u32()?;
    }
    Ok(bytes.read_var_u64()?)
}

/// Follows a function's control flow, to count the values that pass from one basic block to another.
struct Flow {
    locals: Vec<Local>,
    /// The number of the current basic block.
    block: u32,
    /// Each `block`, `if` and `loop` that has not ended, the outermost first.
    open: Vec<Construct>,
    loop_depth: u64,
    /// The values that constructs take and give: the most of any one, and the sum.
    max_block_values: u64,
    block_values: u64,
}

struct Construct {
    first_block: u32,
    is_loop: bool,
}

#[derive(Clone, Default)]
struct Local {
    last_written_in: u32,
    /// Whether a block reads what another wrote. An unoptimised build has thousands of locals that are not.
    is_carried: bool,
    /// How many constructs write it. Its values may have to be joined at each.
    joins: u64,
}

impl Flow {
    fn new(locals: usize, signature: Signature) -> Self {
        Self {
            locals: vec![Local::default(); locals],
            block: 0,
            open: Vec::new(),
            loop_depth: 0,
            max_block_values: signature.results,
            block_values: 0,
        }
    }

    /// Takes an instruction that has been validated.
    fn follow(&mut self, operator: &Operator<'_>, weight: Work, module: &Declared) -> Result<(), Refusal> {
        use Operator::*;
        if weight.branches > 0 || matches!(operator, End) {
            self.block += 1;
        }
        match *operator {
            LocalGet { local_index } => {
                let local = &mut self.locals[local_index as usize];
                local.is_carried |= local.last_written_in != self.block;
            }
            LocalSet { local_index } | LocalTee { local_index } => {
                let local = &mut self.locals[local_index as usize];
                let counted = self.open.partition_point(|open| open.first_block <= local.last_written_in);
                local.joins += (self.open.len() - counted) as u64;
                local.last_written_in = self.block;
            }
            Block { blockty } | If { blockty } | Loop { blockty } => {
                let (values, is_loop) = (module.of_block(blockty), matches!(operator, Loop { .. }));
                self.max_block_values = self.max_block_values.max(values);
                self.block_values += values;
                self.open.push(Construct { first_block: self.block, is_loop });
                LOOP_DEPTH.add(&mut self.loop_depth, is_loop.into())?;
            }
            End => self.loop_depth -= u64::from(self.open.pop().is_some_and(|open| open.is_loop)),
            _ => {}
        }
        Ok(())
    }

    /// A carried value can be an argument of every jump, and a parameter of each block that joins it.
    fn cost(&self, branches: u64) -> u64 {
        let carried = || self.locals.iter().filter(|local| local.is_carried);
        let joins = self.block_values + carried().map(|local| local.joins).sum::<u64>();
        (carried().count() as u64 + self.max_block_values) * branches / LIVE_PAIRS_PER_UNIT
            + joins * JOIN_COST
    }
}
