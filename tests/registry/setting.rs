//! A registry, and a user with a cache and a Docker configuration of their own.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use paceline::policy::Policy;
use paceline_test_support::{Process, free_port, tool, wait_until};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const USER: &str = "ada";
pub const PASSWORD: &str = "open sesame";
const PASSWORD_BCRYPT: &str = "$2b$04$diVL3Vl8aGojl0ULHW2AD.R31UiSHNvAeM.OX2wndg3npzeacydpW";

pub struct Registry {
    pub address: String,
    process: Option<Process>,
    folder: TempDir,
}

impl Registry {
    pub fn open() -> Self {
        Self::with("")
    }

    pub fn with_password() -> Self {
        Self::with("auth: { htpasswd: { realm: test, path: htpasswd } }")
    }

    /// It speaks HTTPS, with a certificate that it signed itself.
    pub fn untrusted() -> Self {
        let keys = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert";
        let made =
            Command::new(tool("valkey/bin/openssl")).args(request.split(' ')).current_dir(&keys).output();
        assert!(made.unwrap().status.success());
        Self::with(&format!("  tls: {{ certificate: '{0}/cert', key: '{0}/key' }}", keys.path().display()))
    }

    /// `more` continues the configuration, whose last table is `http`.
    fn with(more: &str) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: data }} }}\nhttp:\n  addr: '{address}'\n{more}"
        );
        fs::write(folder.path().join("config.yml"), config).unwrap();
        fs::write(folder.path().join("htpasswd"), format!("{USER}:{PASSWORD_BCRYPT}\n")).unwrap();
        let mut registry = Self { address, process: None, folder };
        registry.start();
        registry
    }

    pub fn start(&mut self) {
        let mut command = Command::new(tool("registry/docker-registry"));
        self.process = Some(Process::start(command.args(["serve", "config.yml"]).current_dir(&self.folder)));
        wait_until("the registry", || TcpStream::connect(&self.address).is_ok());
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn reference(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.address)
    }

    /// Where it keeps a layer or a manifest.
    pub fn blob(&self, digest: &str) -> PathBuf {
        let hex = digest.strip_prefix("sha256:").unwrap();
        self.folder.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// As another tool would.
    pub fn put_manifest(&self, name: &str, tag: &str, manifest: &serde_json::Value) {
        #[allow(deprecated, reason = "ring is the provider that the binary has")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request = client.put(format!("http://{}/v2/{name}/manifests/{tag}", self.address));
        let request = request.header("content-type", "application/vnd.oci.image.manifest.v1+json");
        request.body(manifest.to_string()).send().unwrap().error_for_status().unwrap();
    }

    pub fn json(&self, digest: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.blob(digest)).unwrap()).unwrap()
    }
}

pub struct User(TempDir);

impl User {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
        command.current_dir(&self.0).args(arguments).env_remove("RUST_LOG");
        // Nothing listens there, so a request that went by the proxy would fail.
        let proxy = format!("http://127.0.0.1:{}", free_port());
        command.env("HTTP_PROXY", &proxy).env("ALL_PROXY", &proxy).env("NO_PROXY", "").env("no_proxy", "");
        command.env("DOCKER_CONFIG", self.0.path()).env("PACELINE_CACHE", self.path("cache"));
        command.env("PATH", format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap()));
        command
    }

    /// Standard output, or after exit 2, standard error.
    pub fn paceline(&self, arguments: &[&str]) -> Result<String, String> {
        let output = self.command(arguments).output().unwrap();
        let [said, logged] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        match output.status.code() {
            Some(0) => Ok(said.trim().into()),
            Some(2) => Err(logged),
            code => panic!("exit {code:?}: {logged}"),
        }
    }

    /// Publishes a standard policy, and returns the reference that pins it.
    pub fn push(&self, standard: &str, reference: &str) -> Result<String, String> {
        self.write("own.wasm", Policy::standard(standard).unwrap().bytes());
        self.paceline(&["push", "own.wasm", reference])
    }

    /// Runs one key under the backoff at `reference`, and tells from its behaviour which policy that is:
    /// after a failure, `client-go` ignores the hint, and `exponential` waits it out.
    pub fn run_with(&self, reference: &str) -> Result<&'static str, String> {
        self.write("p.toml", format!("backoff.policy = '{reference}'"));
        let mut process = self.start_failing();
        let verdict = paceline_test_support::wait_for("a retry or its plan", || {
            let log = process.log();
            if log.contains("error: ") && !log.contains("exit 0") {
                Some(Err(log))
            } else if log.contains("attempt 1") {
                Some(Ok("client-go"))
            } else {
                log.contains(WAITS_A_DAY).then_some(Ok("exponential"))
            }
        });
        let code = if verdict.is_ok() { process.terminate() } else { process.wait() }.code();
        assert_eq!(code, Some(if verdict.is_ok() { 0 } else { 2 }));
        verdict
    }

    pub fn start_failing(&self) -> Process {
        fs::create_dir_all(self.path("files")).unwrap();
        self.write("files/a", "");
        let script = r#"echo "attempt $PACELINE_FAILURES"; echo '{"outcome":"failed","hint":"2d"}'"#;
        Process::start(
            &mut self.command(&["run", "--config", "p.toml", "--dir", "files", "--", "sh", "-c", script]),
        )
    }
}

pub const WAITS_A_DAY: &str = "in 2d";

pub fn digest_in(pinned: &str) -> &str {
    pinned.split_once('@').unwrap().1
}

pub fn digest_of(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(cause) && !error.contains(PASSWORD), "{cause:?} in {error}");
}
