//! An operator's terminal, and the binary running in a folder of its own.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{ChildStdin, Command};

use paceline_test_support::{Process, wait_for, wait_until};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::guests::assert_says;

pub const PACELINE: &str = env!("CARGO_BIN_EXE_paceline");
pub const TOKEN: &str = "correct-horse-battery-staple";
/// A failing key runs once, and then rests for longer than any test.
pub const SLOW: &str = "[backoff]\nsettings = { base = \"1h\", max = \"1h\" }\n";
pub const FAST: &str =
    "[limit]\nsettings = { per_key = {} }\n[backoff]\nsettings = { base = \"50ms\", max = \"50ms\" }\n";

/// A key's group says how its runs go.
const RECONCILER: &str = r#"
printf '%s\n' "$PACELINE_KEY" >>runs
case $PACELINE_KEY in
  fail/*) printf 'no luck with %s\n' "$PACELINE_KEY" >&2; exit 1 ;;
  loop/*) echo '{"hint":"10ms"}' ;;
  later/*) echo '{"hint":"1h"}' ;;
  waiting/*) echo '{"outcome":"waiting","hint":"1h"}' ;;
  throttled/*) echo '{"outcome":"throttled","hint":"2h"}' ;;
  terminal/*) echo '{"outcome":"terminal","error":"no such zone"}' ;;
  stuck/*) while [ -e runs ]; do sleep 0.2; done ;;
esac"#;

#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Said {
    pub fn by(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.code, self.err.as_str()), (0, ""), "{}", self.out);
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> String {
        assert_eq!((self.code, self.out.as_str()), (code, ""), "{}", self.err);
        assert_says(&self.err, words);
        self.err
    }
}

pub struct Terminal {
    pub folder: TempDir,
    pub address: String,
    pub token: String,
}

impl Terminal {
    pub fn at(address: impl ToString) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), address: address.to_string(), token: String::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// So that nobody sees it half written.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("staged"), content).unwrap();
        fs::rename(self.path("staged"), self.path(name)).unwrap();
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_remove("RUST_LOG");
        command.env("PACELINE_ADMIN", &self.address).env("PACELINE_ADMIN_TOKEN", &self.token);
        command
    }

    /// Only spaces part the arguments.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(PACELINE);
        command.args(arguments.split(' '));
        command
    }

    pub fn try_to(&self, arguments: &str) -> Said {
        Said::by(&mut self.command(arguments))
    }

    /// With each run of spaces as one, since columns widen with their content.
    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        squeezed(&self.try_to(arguments).ok())
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.try_to(&format!("{arguments} --format json")).ok()).unwrap()
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        // An error only means that one is installed already.
        #[allow(deprecated, reason = "ring is the provider that needs no CMake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
        client.request(method, format!("http://{}{route}", self.address))
    }

    pub fn get(&self, route: &str) -> (u16, String) {
        answer(self.request(Method::GET, route))
    }

    /// Of the first controller.
    pub fn status(&self) -> Value {
        let (_, body) = answer(self.request(Method::GET, "/v1/status").bearer_auth(TOKEN));
        serde_json::from_str::<Value>(&body).unwrap()["controllers"][0].take()
    }

    #[track_caller]
    pub fn wait_for_status(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let is_so = |status: &Value| status.pointer(pointer) == Some(&value);
        wait_for(&format!("{pointer} to be {value}"), || Some(self.status()).filter(is_so))
    }

    /// The value of the series that is written just so.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics");
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }
}

/// `paceline run --stdin`, with `paceline.toml` as its policy file.
pub struct Rig {
    pub process: Process,
    input: ChildStdin,
    pub terminal: Terminal,
}

impl Rig {
    pub fn start(policies: &str) -> Self {
        Self::start_in(Terminal::at(""), policies, "")
    }

    pub fn with_token(policies: &str) -> Self {
        Self::start_in(Terminal { token: TOKEN.into(), ..Terminal::at("") }, policies, "")
    }

    pub fn start_in(mut terminal: Terminal, policies: &str, options: &str) -> Self {
        terminal.write("paceline.toml", policies);
        let mut command =
            terminal.command(format!("run --stdin --admin 0 --config paceline.toml {options}").trim());
        let mut process = Process::start(command.args(["--", "sh", "-c", RECONCILER]));
        terminal.address = admin_address(&process);
        wait_until("readiness", || terminal.get("/readyz").0 == 200);
        Self { input: process.take_input(), process, terminal }
    }

    pub fn send(&self, lines: &[&str]) {
        lines.iter().for_each(|line| writeln!(&self.input, "{line}").unwrap());
    }

    pub fn runs(&self, key: &str) -> usize {
        fs::read_to_string(self.path("runs")).unwrap_or_default().lines().filter(|run| *run == key).count()
    }

    #[track_caller]
    pub fn wait_for_runs(&self, key: &str, count: usize) {
        wait_until(&format!("{count} runs of {key}"), || self.runs(key) >= count);
    }

    /// Null while the key is not known.
    pub fn explain(&self, key: &str) -> Value {
        let (_, body) = answer(self.request(Method::GET, "/v1/explain").query(&[("key", key)]));
        serde_json::from_str::<Value>(&body).unwrap()["controllers"][0].clone()
    }

    #[track_caller]
    pub fn wait_until_it_waits_for(&self, key: &str, what: &str) -> Value {
        let is_so = |explained: &Value| explained["waits_for"] == what;
        wait_for(&format!("{key} to wait for {what}"), || Some(self.explain(key)).filter(is_so))
    }
}

impl Deref for Rig {
    type Target = Terminal;

    fn deref(&self) -> &Terminal {
        &self.terminal
    }
}

pub fn admin_address(process: &Process) -> String {
    wait_for("the admin endpoint", || {
        let log = process.log();
        Some(log.split_once("the admin endpoint is at http://")?.1.split_once('\n')?.0.to_owned())
    })
}

pub fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

pub fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// A port that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[track_caller]
pub fn assert_harmless(text: &str) {
    let is_obeyed = |character: char| character != '\n' && character.is_control() || character == '\u{202e}';
    assert!(!text.contains(is_obeyed), "a terminal would obey some of {text:?}");
}
