use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, CustomResourceExt};
use paceline_test_support::{free_port, tool, wait_until};
use parking_lot::Mutex;
use serde_json::json;

use super::{Widget, block_on};

static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);

/// An etcd and a kube-apiserver on loopback, with the Widget resource.
pub struct Cluster {
    api_server: Mutex<Option<Tethered>>,
    _etcd: Tethered,
    _cleaner: Tethered,
    folder: PathBuf,
    etcd_url: String,
    pub port: u16,
    pub admin_token: String,
}

/// A shell that acts when its input closes. That happens even if the tests are killed, and for a static,
/// which is never dropped.
struct Tethered(Child);

impl Tethered {
    fn shell(script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' HUP INT TERM; {script}"), "sh"]);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell
    }

    fn server(folder: &Path, program: &str, arguments: &[String]) -> Self {
        let mut shell = Self::shell(r#""$@" & read -r _; kill -KILL $!; wait"#);
        shell.arg(tool(&format!("kubernetes/bin/{program}"))).args(arguments).current_dir(folder);
        Self(shell.stderr(File::create(folder.join(format!("{program}.log"))).unwrap()).spawn().unwrap())
    }

    fn cleaner(folder: &Path) -> Self {
        Self(Self::shell(r#"read -r _; sleep 1; rm -rf "$1""#).arg(folder).spawn().unwrap())
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

impl Cluster {
    /// For tests that keep to a namespace.
    pub fn shared() -> &'static Self {
        &SHARED
    }

    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("paceline-cluster").tempdir().unwrap().keep();
        let cleaner = Tethered::cleaner(&folder);
        let admin_token = format!("{:032x}", fastrand::u128(..));
        fs::write(folder.join("tokens.csv"), format!("{admin_token},admin,1,system:masters\n")).unwrap();
        let mut openssl = Command::new(tool("kubernetes/bin/openssl"));
        openssl.args(["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "accounts.key"]);
        assert!(openssl.current_dir(&folder).status().unwrap().success());

        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = [
            "--data-dir=etcd".into(),
            "--unsafe-no-fsync".into(),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ];
        let cluster = Self {
            api_server: Mutex::new(None),
            _etcd: Tethered::server(&folder, "etcd", &etcd),
            _cleaner: cleaner,
            folder,
            etcd_url,
            port: free_port(),
            admin_token,
        };
        cluster.restart_api_server();

        let definitions = Api::<CustomResourceDefinition>::all(cluster.admin());
        block_on(definitions.create(&Default::default(), &Widget::crd())).unwrap();
        cluster.wait_until_served::<Widget>();
        cluster
    }

    /// Kills it, if it runs, and waits until a new one is ready.
    pub fn restart_api_server(&self) {
        let port = self.port;
        let arguments = [
            format!("--etcd-servers={}", self.etcd_url),
            "--bind-address=127.0.0.1".into(),
            "--advertise-address=127.0.0.1".into(),
            format!("--secure-port={port}"),
            "--cert-dir=certificates".into(),
            "--endpoint-reconciler-type=none".into(),
            "--service-cluster-ip-range=127.77.0.0/24".into(),
            "--token-auth-file=tokens.csv".into(),
            "--authorization-mode=RBAC".into(),
            "--anonymous-auth=false".into(),
            format!("--service-account-issuer=https://127.0.0.1:{port}"),
            "--service-account-key-file=accounts.key".into(),
            "--service-account-signing-key-file=accounts.key".into(),
        ];
        let mut server = self.api_server.lock();
        *server = None;
        *server = Some(Tethered::server(&self.folder, "kube-apiserver", &arguments));

        let log = || fs::read_to_string(self.folder.join("kube-apiserver.log")).unwrap();
        wait_until("the API server to listen", || {
            assert!(!log().contains("command failed"), "{}", log());
            log().contains("Serving securely")
        });
        let admin = self.admin();
        wait_until("the API server to be ready", || {
            let request = http::Request::get("/readyz").body(Vec::new()).unwrap();
            let is_ready = block_on(admin.request_text(request)).is_ok();
            std::thread::sleep(Duration::from_millis(100));
            is_ready
        });
    }

    pub fn wait_until_served<K: paceline_kube::Object<DynamicType = ()>>(&self) {
        let api = Api::<K>::all(self.admin());
        wait_until("a custom resource to be served", || block_on(api.list(&Default::default())).is_ok());
    }

    pub fn admin(&self) -> Client {
        client_from(&self.kubeconfig(self.port, &self.admin_token, "default"))
    }

    /// Writes a kubeconfig. The port is the server's, or a proxy's.
    pub fn kubeconfig(&self, port: u16, token: &str, namespace: &str) -> PathBuf {
        let authority = self.folder.join("certificates/apiserver.crt");
        let server =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        let path = self.folder.join(format!("kubeconfig-{:016x}", fastrand::u64(..)));
        fs::write(&path, config.to_string()).unwrap();
        path
    }
}

/// A client that goes straight to the kubeconfig's server, and hands on every error without retrying it.
pub fn client_from(kubeconfig: &Path) -> Client {
    block_on(async {
        let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        Client::try_from(config).unwrap()
    })
}
