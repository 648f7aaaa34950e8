//! Components that are hard on the compiler. Each shape takes a size, and gives the sections of a component.

pub type Shape = fn(usize) -> Vec<u8>;

/// The sections of a component with this text.
pub fn sections(text: &str) -> Vec<u8> {
    wat::parse_str(format!("(component {text})")).unwrap().split_off(8)
}

pub fn module(text: &str) -> Vec<u8> {
    sections(&format!("(core module {text})"))
}

/// A module with a function of these instructions, whose parameter is local 0.
pub fn function(locals: usize, body: &str) -> Vec<u8> {
    module(&format!(
        "(type $t (func (param i32) (result i32))) (memory 1) (table 1 funcref) (global $g (mut i32) (i32.const 0))
         (func $f (type $t) local.get 0) (func (param i32) (local {}) {body})",
        "i32 ".repeat(locals)
    ))
}

/// A function that applies a binary instruction to its own result `count` times.
pub fn chain(instruction: &str, count: usize) -> Vec<u8> {
    function(0, &format!("local.get 0 {} global.set $g", format!("local.get 0 {instruction} ").repeat(count)))
}

/// `text` once for each number from 1, with that in place of `#`.
pub fn numbered(text: &str, count: usize) -> String {
    (1..=count).map(|number| text.replace('#', &number.to_string())).collect()
}

/// A definition that names the one before it as `@`, `count` times over. The last is `$last`.
pub fn stacked(first: &str, next: &str, count: usize) -> String {
    let name = |level: usize| if level == count { "$last".into() } else { format!("$level{level}") };
    let steps = (1..=count).map(|level| next.replace('#', &name(level)).replace('@', &name(level - 1)));
    first.replace('#', &name(0)) + &steps.collect::<String>()
}

/// One component that calls another through `count` adapters, with an argument of the type `$last`.
pub fn adapters(types: &str, count: usize) -> Vec<u8> {
    let each = |text: &str| numbered(text, count);
    let options = r#"(memory (core memory $i "m")) (realloc (core func $i "r"))"#;
    let shared = format!(
        r#"{types} (type $f (func (param "a" $last) (param "b" (tuple {}))))
           (core module $m {} (memory (export "m") 1)
             (func (export "r") (param i32 i32 i32 i32) (result i32) unreachable))
           (core instance $i (instantiate $m))"#,
        "u8 ".repeat(17),
        each(r#"(func (export "f#") (param i32))"#),
    );
    let lift = format!(r#"(canon lift (core func $i "f#") {options} string-encoding=utf16)"#);
    let lower = format!("(canon lower (func $f#) {options} string-encoding=latin1+utf16)");
    sections(&format!(
        r#"(component $callee {shared} {})
           (component $caller {shared} {}
             (core module $user {}) (core instance (instantiate $user (with "a" (instance {})))))
           (instance $callee (instantiate $callee))
           (instance (instantiate $caller {}))"#,
        each(&format!(r#"(func (export "f#") (type $f) {lift})"#)),
        each(&format!(r#"(import "f#" (func $f# (type $f))) (core func $l# {lower})"#)),
        each(r#"(import "a" "f#" (func (param i32)))"#),
        each(r#"(export "f#" (func $l#))"#),
        each(r#"(with "f#" (func $callee "f#"))"#),
    ))
}

/// Shapes in which one function is as costly as it may be.
pub const FUNCTIONS: [(&str, Shape); 12] = [
    ("calls", |n| function(0, &"local.get 0 call $f drop ".repeat(n))),
    ("indirect calls", |n| function(0, &"local.get 0 local.get 0 call_indirect (type $t) drop ".repeat(n))),
    ("a deep stack", |n| {
        function(
            0,
            &format!(
                "local.get 0 {} {} global.set $g",
                numbered("local.get 0 i32.load offset=# ", n),
                "i32.add ".repeat(n)
            ),
        )
    }),
    ("values alive across exits", |n| {
        let exits = "local.get 0 i32.load local.tee 0 br_if 0 ".repeat(n);
        function(0, &format!("{} {exits} {}", "local.get 0 call $f ".repeat(n), "global.set $g ".repeat(n)))
    }),
    ("locals joined in nested blocks", |n| {
        let (writes, reads) =
            (numbered("local.get 0 call $f local.set # ", n), numbered("local.get # global.set $g ", n));
        function(n, &format!("{} {writes} {} {reads}", "local.get 0 if ".repeat(100), "end ".repeat(100)))
    }),
    ("jumps back to nested loops", |n| {
        let jumps: String =
            (0..n).map(|jump| format!("local.get 0 i32.load local.tee 0 br_if {} ", jump % 32)).collect();
        function(0, &format!("{} {jumps} {}", "loop ".repeat(32), "end ".repeat(32)))
    }),
    ("a chain of blocks", |n| function(0, &"block block br 0 end end ".repeat(n))),
    ("more live locals than registers", |n| {
        let local = |step: usize, stride: usize| 1 + step * stride % 199;
        let shifts: String = (0..n)
            .map(|i| {
                format!(
                    "local.get {} local.get {} i32.shl local.set {} ",
                    local(i, 7),
                    local(i, 13),
                    local(i, 11)
                )
            })
            .collect();
        let (writes, reads) =
            (numbered("local.get 0 call $f local.set # ", 199), numbered("local.get # global.set $g ", 199));
        function(199, &format!("{writes} {shifts} {reads}"))
    }),
    ("vectors", |n| {
        function(
            0,
            &format!("local.get 0 local.get 0 v128.load {} v128.store", "i32x4.trunc_sat_f32x4_u ".repeat(n)),
        )
    }),
    ("data copied at start-up", |n| {
        module(&format!(r#"(import "a" "b" (memory 1)) {}"#, numbered(r#"(data (i32.const #) "a")"#, n)))
    }),
    ("rotations", |n| chain("i32.rotl", n)),
    ("additions", |n| chain("i32.add", n)),
];

/// Shapes that are costly for the number of their parts.
pub const CROWDS: [(&str, Shape); 4] = [
    ("empty functions", |n| module(&"(func)".repeat(n))),
    ("adapters of strings", |n| adapters(&format!("(type $last (tuple {}))", "string ".repeat(20)), n)),
    ("adapters of variants", |n| adapters(&stacked("(type # u8)", "(type # (result @ (error @)))", 6), n)),
    ("adapters of tuples", |n| adapters(&format!("(type $last (tuple {}))", "u8 ".repeat(900)), n)),
];

/// Two bytes of data, which make an image of just under 16 MiB.
pub fn sparse_data() -> Vec<u8> {
    module(r#"(memory 256) (data (i32.const 0) "a") (data (i32.const 16_000_000) "a")"#)
}

/// A section with this id.
pub fn section(id: u8, contents: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![id], contents.len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], contents].concat()
}
