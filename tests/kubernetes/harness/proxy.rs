use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Background, Cluster, block_on};

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Cut,
    Silent,
}

/// A network between a client and the API server, which a test can break. It is also an HTTP proxy, which leads
/// to that server whatever host a client asks for.
pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    refused: Arc<AtomicUsize>,
    /// The head of each CONNECT request.
    tunnels: Arc<Mutex<Vec<String>>>,
    /// Changes when the connections that are open are to fall silent.
    deaths: watch::Sender<()>,
    _accepting: Background,
}

impl Proxy {
    pub fn to(cluster: &Cluster) -> Self {
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (port, server_port) = (listener.local_addr().unwrap().port(), cluster.port);
        let (link, watched) = watch::channel(Link::Up);
        let refused = Arc::new(AtomicUsize::new(0));
        let counter = refused.clone();
        let (tunnels, deaths) = (Arc::<Mutex<Vec<String>>>::default(), watch::Sender::default());
        let (heads, dying) = (tunnels.clone(), deaths.clone());
        let accepting = Background::start(async move {
            while let Ok((client, _)) = listener.accept().await {
                counter.fetch_add(usize::from(*watched.borrow() == Link::Cut), Relaxed);
                tokio::spawn(carry(client, server_port, watched.clone(), dying.subscribe(), heads.clone()));
            }
        });
        Self { port, link, refused, tunnels, deaths, _accepting: accepting }
    }

    /// Closes every connection, new ones too.
    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    /// How many connections have come while it was cut.
    pub fn refused(&self) -> usize {
        self.refused.load(Relaxed)
    }

    /// Keeps every connection open, and carries nothing.
    pub fn silence(&self) {
        self.link.send_replace(Link::Silent);
    }

    /// The connections that are open stay so, and carry nothing more. New ones work.
    pub fn silence_open_connections(&self) {
        self.deaths.send_replace(());
    }

    pub fn tunnels(&self) -> Vec<String> {
        self.tunnels.lock().clone()
    }

    pub fn mend(&self) {
        self.link.send_replace(Link::Up);
    }
}

async fn carry(
    mut client: TcpStream,
    server_port: u16,
    mut link: watch::Receiver<Link>,
    mut death: watch::Receiver<()>,
    tunnels: Arc<Mutex<Vec<String>>>,
) {
    let copy = async {
        let mut first = [0];
        if client.peek(&mut first).await? == 1 && first == *b"C" {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(client.read_u8().await?.into());
            }
            tunnels.lock().push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        copy_bidirectional(&mut client, &mut server).await
    };
    let is_dead = tokio::select! {
        biased;
        _ = link.wait_for(|link| *link != Link::Up) => false,
        Ok(()) = death.changed() => true,
        _ = copy => false,
    };
    if is_dead {
        while death.changed().await.is_ok() {}
    }
    let _ = link.wait_for(|link| *link != Link::Silent).await;
}
