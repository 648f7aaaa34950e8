//! The limits on what compiling may cost: what is past them is refused, and what is under them fits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use paceline::config::Config;
use paceline::policy::{Policy, PolicyErrorKind};

use crate::guests::{assert_says, bare};
use crate::shapes::{
    CROWDS, FUNCTIONS, Shape, adapters, chain, function, module, numbered, section, sections, sparse_data,
    stacked,
};

const MIB: usize = 1 << 20;

fn component(sections: &[u8]) -> Policy {
    Policy::from_bytes([b"\0asm\x0d\0\x01\0", sections].concat()).unwrap().with_origin("mine.wasm")
}

#[test]
fn a_component_past_a_limit_is_refused_with_its_name_and_the_limit() {
    let instance_types = [&[1][..], &[0x42, 1, 1].repeat(100_000), &[0x42, 0]].concat();
    let doubling_types = stacked("(type # u8)", "(type # (tuple @ @))", 80);
    let doubling_instances =
        stacked("(component #)", "(component # (instance (instantiate @)) (instance (instantiate @)))", 80);
    let long_function = |bytes: usize| function(0, &"v128.const i64x2 0 0 drop ".repeat(bytes / 19));
    let images = |memory: &str, ty: &str, more: &str| {
        module(&format!(r#"{memory} (data ({ty}.const 0) "a") (data ({ty}.const 16_000_000) "a") {more}"#))
            .repeat(3)
    };
    let cases = [
        (FUNCTIONS[3].1(3000), "units of cost in one function"),
        (FUNCTIONS[4].1(5000), "units of cost in one function"),
        (FUNCTIONS[0].1(29_000).repeat(64), "750 MiB of memory"),
        (long_function(2 * MIB), "1048576 bytes in one function"),
        (function(0, &"f64.const 0 drop ".repeat(100_000)).repeat(17), "16777216 bytes of code"),
        (function(0, &format!("{} {}", "loop ".repeat(33), "end ".repeat(33))), "32 levels of nested loops"),
        (module(&format!("(type (func (param {})))", "i32 ".repeat(129))), "128 parameters and results"),
        (module(&"(func)".repeat(1000)).repeat(37), "36000 functions"),
        (module(&numbered(r#"(func (export "f#"))"#, 1000)).repeat(19), "36000 functions"),
        (FUNCTIONS[0].1(20_000).repeat(120), "40000000 units of cost in all"),
        (function(40_000, &"block end ".repeat(1000)), "600000 units of cost in one function"),
        (
            function(0, &format!("local.get 0 br_table {}", "0 ".repeat(60_000))).repeat(12),
            "units of cost in all",
        ),
        (module(&format!("(func) (elem func {})", "0 ".repeat(30_000))), "units of cost in one function"),
        (sparse_data().repeat(3), "33554432 bytes of initial memory contents"),
        (images("(memory 1024)", "i32", r#"(data (i32.const 60_000_000) "")"#), "initial memory contents"),
        (images("(memory i64 256)", "i64", ""), "initial memory contents"),
        (module(r#"(memory 1) (data (i32.const 0) "a")"#).repeat(256), "initial memory contents"),
        (chain("i32.rotl", 80_000), "units of cost in one function"),
        (chain("i32.lt_s", 80_000), "units of cost in one function"),
        (module("(func) (table 1_000_000 funcref (ref.func 0))"), "100000 table elements"),
        (module("").repeat(257), "256 nested modules and components"),
        (sections(&format!("{}{}", "(component ".repeat(17), ")".repeat(17))), "16 levels of nested"),
        (section(7, &instance_types), "16 levels of nested"),
        (sections(&doubling_types), "2097152 bytes of declarations"),
        (sections(&doubling_instances), "2097152 bytes of declarations"),
        (section(0, &[0]).repeat(300_000), "2097152 bytes of declarations"),
        (
            adapters(&format!("(type $last (tuple {}))", "string ".repeat(5000)), 1),
            "units of cost in one function",
        ),
    ];
    for (sections, limit) in cases {
        let error = component(&sections).info().unwrap_err();
        assert_eq!(error.kind(), PolicyErrorKind::TooLarge, "{limit}: {error}");
        assert_says(&error.to_string(), "mine.wasm: it is too costly to compile");
        assert_says(&error.to_string(), limit);
    }
}

#[test]
fn a_component_that_is_passed_code_to_instantiate_is_refused() {
    for import in ["(core module)", "(component)"] {
        let error =
            component(&sections(&format!(r#"(component (import "a" {import}))"#))).info().unwrap_err();
        assert_says(&error.to_string(), "imports a module or a component");
    }
}

#[test]
fn a_section_whose_header_is_of_the_other_kind_is_refused() {
    const MODULE_SECTION: u8 = 1;
    const COMPONENT_SECTION: u8 = 4;
    let instance_types = section(7, &[&[1][..], &[0x42, 1, 1].repeat(100_000), &[0x42, 0]].concat());
    let cases = [
        (section(MODULE_SECTION, component(&instance_types).bytes()), "holds a component"),
        (section(COMPONENT_SECTION, &wat::parse_str("(module (func))").unwrap()), "holds a core module"),
    ];
    for (sections, cause) in cases {
        assert_says(&component(&sections).info().unwrap_err().to_string(), cause);
    }
}

#[test]
fn locals_that_stay_in_their_block_are_cheap_as_an_unoptimised_build_needs() {
    let steps = numbered("local.get 0 local.set # local.get # if end ", 2000);
    Policy::from_bytes([bare(&[]).bytes(), &function(2000, &steps)].concat()).unwrap().info().unwrap();
}

#[test]
fn damaged_components_are_measured_without_a_panic() {
    let whole = Policy::standard("immediate").unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for _ in 0..400 {
        let mut bytes = whole.bytes().to_vec();
        // The component's own sections are at the two ends.
        let near = random.usize(8..3000);
        let at = [near, bytes.len() - near, random.usize(8..bytes.len())][random.usize(..3)];
        bytes[at] = random.u8(..);
        refused += usize::from(Policy::from_bytes(bytes).unwrap().cost().is_err());
    }
    assert!((1..400).contains(&refused), "{refused}");
}

#[test]
fn a_policy_file_is_refused_for_what_its_components_cost_together() {
    let load = |count: usize, sections: &[u8]| {
        let serial = |number: usize| section(0, &[&[0][..], &number.to_le_bytes()].concat());
        let file = |number| {
            (format!("{number}.wasm"), component(&[sections, &serial(number)].concat()).bytes().to_vec())
        };
        let files: BTreeMap<_, _> = (1..=count).map(file).collect();
        let text = numbered("quota.q#.policy = '#.wasm'\n", count);
        Config::parse("many.toml", text.as_bytes(), &files).unwrap_err().to_string()
    };
    assert_says(&load(7, &function(0, &"loop end ".repeat(12_000))), "80000000 units of cost");
    assert_says(&load(3, &section(0, &vec![0; 44 * MIB])), "128 MiB of components");
    assert_says(&load(257, &[]), "256 different policies");
}

/// The largest size, to within a few per cent, for which `sections` is under the limits.
fn largest(sections: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    let fits = |size| {
        let sections = sections(size);
        sections.len() < Policy::MAX_BYTES - 8 && component(&sections).cost().is_ok()
    };
    let (mut low, mut high) = (0, 16);
    while fits(high) {
        (low, high) = (high, high * 4);
    }
    while high - low > (high / 32).max(1) {
        let middle = (low + high) / 2;
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    sections(low)
}

/// Compiles these at once, in a process with 1 GiB, and gives its report on time and memory.
fn compile_in_a_gibibyte(components: &[Vec<u8>]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (number, sections) in components.iter().enumerate() {
        fs::write(folder.path().join(number.to_string()), component(sections).bytes()).unwrap();
    }
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -d 1048576 && exec "$@""#, "sh"]).arg(env::current_exe().unwrap());
    limited.args(["--include-ignored", "--nocapture", "--exact", thread::current().name().unwrap()]);
    let output = limited.env(TO_COMPILE, folder.path()).output().unwrap();
    let [said, logged] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{}\n{said}{logged}", output.status);
    logged.trim().into()
}

const TO_COMPILE: &str = "PACELINE_TEST_COMPILE";

/// In the process that [`compile_in_a_gibibyte`] starts, does its work and returns true.
fn compile_if_asked() -> bool {
    let Some(folder) = env::var_os(TO_COMPILE) else { return false };
    let paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    // Only a component that has compiled is found to lack a policy's exports.
    let compile =
        |path| assert_says(Policy::from_file(path).unwrap().info().unwrap_err().reason(), "not a policy");
    let compiling: Vec<_> = paths.into_iter().map(|path| thread::spawn(move || compile(path))).collect();
    // The limit is on `VmData`, of which the kernel keeps no peak.
    let mut peak = 0;
    while !compiling.iter().all(thread::JoinHandle::is_finished) {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let data = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
        peak = peak.max(data.trim_matches(['\t', ' ', 'k', 'B']).parse::<usize>().unwrap());
        thread::sleep(Duration::from_millis(5));
    }
    for thread in compiling {
        thread.join().unwrap();
    }
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    eprintln!("{} s of CPU, {} MiB", time.tv_sec, peak >> 10);
    true
}

#[test]
#[cfg(target_os = "linux")]
fn the_costliest_functions_compile_in_a_gibibyte_however_many_come_at_once() {
    if compile_if_asked() {
        return;
    }
    let shapes: [Shape; 3] = [FUNCTIONS[1].1, FUNCTIONS[3].1, FUNCTIONS[4].1];
    compile_in_a_gibibyte(&shapes.map(|shape| largest(shape).repeat(2)));
}

/// Gives the figures in docs/sandbox.md.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "it takes ten minutes"]
fn the_worst_shapes_just_under_the_limits_compile_in_a_gibibyte() {
    if compile_if_asked() {
        return;
    }
    let only = env::var("SHAPES").unwrap_or_default();
    let report = |name: &str, sections: &dyn Fn() -> Vec<u8>| {
        if only.split(',').any(|wanted| name.contains(wanted)) {
            println!("{name}: {}", compile_in_a_gibibyte(&[sections()]));
        }
    };
    let filled = |start: &[u8], one: &[u8]| largest(|copies| [start, &one.repeat(copies)].concat());
    for (name, shape) in FUNCTIONS {
        report(name, &|| filled(&[], &largest(shape)));
    }
    for (name, shape) in CROWDS {
        report(name, &|| largest(shape));
    }
    let start = [sparse_data().repeat(2), CROWDS[0].1(25_000), section(0, &vec![0; 48 * MIB])].concat();
    for (name, shape) in [FUNCTIONS[0], FUNCTIONS[2], FUNCTIONS[10]] {
        report(&format!("data and functions, with {name}"), &|| filled(&start, &largest(shape)));
    }
}
