//! The process-wide compilers, which bound how much is compiled at once.
//!
//! Each of a compiler's threads needs working memory for the function in hand. So components from outside are
//! compiled one at a time on a fixed number of threads, whatever the number of cores or of callers. Small and
//! large ones each have a compiler, so that an urgent swap does not wait behind a large component.
//!
//! Only the standard policies are optimised. The optimiser can keep any value alive across any branch, at a
//! cost that no measure of its input foresees, and a toolchain has optimised a policy already.

use std::num::NonZero;
use std::sync::LazyLock;
use std::{io, thread};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, Module, OperatorCost, OptLevel, WasmFeatures};

use super::cost::Cost;
use super::error::{PolicyErrorKind, Refusal};
use super::limits::{MIB, STACK_BYTES, TICK};
use super::link::Compiled;

static STANDARD: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(|| Engine::new(&config(OptLevel::Speed)));
static SMALL: Compiler = Compiler::new(4);
static LARGE: Compiler = Compiler::new(1);

/// For composed components, whose calls fuel alone does not bound. Their code also checks a clock.
static TIMED: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(|| {
    let engine = Engine::new(config(OptLevel::None).epoch_interruption(true))?;
    let ticking = engine.clone();
    thread::Builder::new().name("paceline-ticks".into()).spawn(move || {
        loop {
            thread::sleep(TICK);
            ticking.increment_epoch();
        }
    })?;
    Ok(engine)
});

/// A few times what a standard policy costs.
const MAX_SMALL_TOTAL: u64 = 1_000_000;
const MAX_SMALL_FUNCTION: u64 = 80_000;
/// The validator and the linker recurse over types.
const COMPILER_STACK_BYTES: usize = 4 * MIB;
/// `(module (func drop))`, which fails only once its function is being compiled.
const FAILING_MODULE: &[u8] = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x0a\x05\x01\x03\0\x1a\x0b";

/// Compiles and links a component. `cost` is none only for a standard policy. It blocks until the compiler is
/// free. The outer error means that a thread could not be started.
pub(super) fn compile(bytes: &[u8], cost: Option<Cost>) -> io::Result<Result<Compiled, Refusal>> {
    let Some(cost) = cost else { return Ok(compile_with(&STANDARD, bytes)) };
    let is_small = cost.total <= MAX_SMALL_TOTAL && cost.largest_function <= MAX_SMALL_FUNCTION;
    let compiler = if is_small { &SMALL } else { &LARGE };
    let engine = if cost.is_composed { &TIMED } else { &compiler.engine };
    // On a plain thread, since a caller from another rayon pool would run other jobs while it held the lock.
    let compiled = thread::scope(|scope| {
        let thread = thread::Builder::new().name("paceline-compile".into());
        thread.spawn_scoped(scope, || compiler.compile(engine, bytes)).map(|thread| thread.join())
    })?;
    compiled.unwrap_or_else(|_| {
        Ok(Err(PolicyErrorKind::Incompatible.because("the compiler panicked on it; build it another way")))
    })
}

struct Compiler {
    engine: LazyLock<wasmtime::Result<Engine>>,
    max_threads: usize,
    /// Locked for the whole of a compilation. The threads stay, so that the allocator reuses their memory.
    pool: Mutex<Option<ThreadPool>>,
}

impl Compiler {
    const fn new(max_threads: usize) -> Self {
        Self {
            engine: LazyLock::new(|| Engine::new(&config(OptLevel::None))),
            max_threads,
            pool: Mutex::new(None),
        }
    }

    fn compile(
        &self,
        engine: &wasmtime::Result<Engine>,
        bytes: &[u8],
    ) -> io::Result<Result<Compiled, Refusal>> {
        let mut locked = self.pool.lock();
        let pool = match &mut *locked {
            Some(pool) => pool,
            none => none.insert(self.start_threads()?),
        };
        Ok(pool.install(|| {
            let compiled = compile_with(engine, bytes);
            self.free_working_memory(engine);
            compiled
        }))
    }

    fn start_threads(&self) -> io::Result<ThreadPool> {
        let pool = ThreadPoolBuilder::new()
            .num_threads(thread::available_parallelism().map_or(1, NonZero::get).min(self.max_threads))
            .thread_name(|_| "paceline-compile".into())
            .stack_size(COMPILER_STACK_BYTES);
        pool.build().map_err(io::Error::other)
    }

    /// An engine keeps each thread's buffers at the largest size that they ever had, which can be hundreds of
    /// megabytes. It has no call to free them, but it drops those in use when a function fails to compile.
    fn free_working_memory(&self, engine: &wasmtime::Result<Engine>) {
        if let Ok(engine) = engine {
            for _ in 0..self.max_threads {
                let _ = Module::from_binary(engine, FAILING_MODULE);
            }
        }
    }
}

fn compile_with(engine: &wasmtime::Result<Engine>, bytes: &[u8]) -> Result<Compiled, Refusal> {
    let engine = engine.as_ref().map_err(|error| {
        PolicyErrorKind::Incompatible.because(format!("WebAssembly cannot run on this machine: {error:#}"))
    })?;
    let component =
        Component::from_binary(engine, bytes).map_err(|error| Refusal::invalid(&error.root_cause()))?;
    Compiled::link(&component)
}

fn config(optimization: OptLevel) -> Config {
    // These leave the guest for the runtime, which takes far longer than an instruction.
    let mut cost = OperatorCost::new();
    (cost.MemoryGrow, cost.TableGrow) = (u8::MAX, u8::MAX);
    (cost.MemoryCopy, cost.MemoryFill, cost.MemoryInit) = (16, 16, 16);
    (cost.TableCopy, cost.TableFill, cost.TableInit, cost.RefFunc) = (32, 32, 32, 32);

    let mut config = Config::new();
    config
        .cranelift_opt_level(optimization)
        .consume_fuel(true)
        .operator_cost(cost)
        .max_wasm_stack(STACK_BYTES)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        // The same answers on every processor.
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        // An embedder's other dependencies can turn on the Cargo features behind these. Async makes every
        // call three times slower, and the others would change which policies load.
        .concurrency_support(false)
        .wasm_features(WasmFeatures::CM_ASYNC | WasmFeatures::THREADS, false)
        .wasm_features(WasmFeatures::GC | WasmFeatures::EXCEPTIONS, false);
    config
}
