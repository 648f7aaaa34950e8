//! A real valkey-server on loopback, which keeps nothing on disk.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use paceline_test_support::{Process, free_port, tool, wait_until};
use tempfile::TempDir;

pub struct Valkey {
    pub port: u16,
    arguments: Vec<String>,
    pub folder: TempDir,
    process: Option<Process>,
}

impl Valkey {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// `PORT` in an argument stands for its port.
    pub fn with(arguments: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), arguments)
    }

    /// It speaks only TLS, with a certificate for 127.0.0.1 that `ca.pem` in its folder has signed.
    pub fn with_tls(password: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";
        openssl(folder.path(), &format!("{request} -subj /CN=test-ca -keyout ca.key -out ca.pem"));
        let signed =
            "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        openssl(folder.path(), &format!("{request} -subj /CN=valkey {signed} -keyout key.pem -out cert.pem"));
        let tls =
            "--port 0 --tls-port PORT --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no";
        Self::start_in(folder, &tls.split(' ').chain(["--requirepass", password]).collect::<Vec<_>>())
    }

    fn start_in(folder: TempDir, arguments: &[&str]) -> Self {
        let port = free_port();
        let arguments = ["--bind", "127.0.0.1", "--save", "", "--port", "PORT"].iter().chain(arguments);
        let arguments = arguments.map(|argument| argument.replace("PORT", &port.to_string())).collect();
        let mut valkey = Self { port, arguments, folder, process: None };
        valkey.start_again();
        valkey
    }

    pub fn start_again(&mut self) {
        let mut command = Command::new(tool("valkey/bin/valkey-server"));
        self.process = Some(Process::start(command.args(&self.arguments).current_dir(&self.folder)));
        wait_until("Valkey to listen", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// A line for a `[quota.NAME]` table.
    pub fn store(&self) -> String {
        format!("store = 'redis://127.0.0.1:{}'\n", self.port)
    }

    pub fn command<Reply: redis::FromRedisValue>(&self, words: &str) -> Reply {
        let (name, arguments) = words.split_once(' ').unwrap_or((words, ""));
        let mut connection = redis::Client::open(("127.0.0.1", self.port)).unwrap().get_connection().unwrap();
        redis::cmd(name).arg(arguments.split_whitespace().collect::<Vec<_>>()).query(&mut connection).unwrap()
    }
}

fn openssl(folder: &Path, arguments: &str) {
    let output = Command::new(tool("valkey/bin/openssl"))
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
