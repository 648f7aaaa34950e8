//! Controllers, pools and an admin endpoint in the test's own process.

use std::future::pending;
use std::net::Ipv4Addr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::Router;
use paceline::admin::{Admin, Server};
use paceline::config::Config;
use paceline::quota::Quotas;
use paceline::{Builder, Controller, Done, Failure, Handle, Run};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::rig::Terminal;

/// An endpoint shows the whole process, so these tests take turns.
static TURN: Mutex<()> = Mutex::new(());

pub struct ThisProcess {
    pub runtime: Runtime,
    _turn: MutexGuard<'static, ()>,
}

impl ThisProcess {
    pub fn take() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { runtime: Runtime::new().unwrap(), _turn: turn }
    }

    pub fn serve(&self) -> (Server, Terminal) {
        let server = self.runtime.block_on(Admin::new().serve((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let terminal = Terminal::at(server.address());
        (server, terminal)
    }

    pub fn mount(&self, application: Router) -> Terminal {
        let listener = self.runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let terminal = Terminal::at(listener.local_addr().unwrap());
        self.runtime.spawn(async { axum::serve(listener, application).await });
        terminal
    }

    pub fn start(&self, builder: Builder) -> Handle {
        self.run(self.runtime.block_on(builder.build()).unwrap())
    }

    /// The key `panic` panics, `hang` never ends, and the others succeed.
    pub fn run(&self, controller: Controller) -> Handle {
        let handle = controller.handle();
        let reconcile = |run: Run| async move {
            match run.key() {
                "panic" => panic!("as the test asks"),
                "hang" => pending().await,
                _ => Ok::<_, Failure>(Done::ok()),
            }
        };
        self.runtime.spawn(controller.run(reconcile, pending::<()>()));
        handle
    }
}

/// With a set of quotas of its own, which goes when it does.
pub fn builder(name: &str, policies: &str) -> Builder {
    let config = Config::parse("test.toml", policies.as_bytes(), &Default::default()).unwrap();
    Controller::builder(name).config(config).quotas(Quotas::new())
}
