use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Background, Cluster, block_on};

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Cut,
    Silent,
}

/// A network between a client and the API server, which a test can break.
pub struct Proxy {
    pub port: u16,
    link: watch::Sender<Link>,
    refused: Arc<AtomicUsize>,
    _accepting: Background,
}

impl Proxy {
    pub fn to(cluster: &Cluster) -> Self {
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (port, server_port) = (listener.local_addr().unwrap().port(), cluster.port);
        let (link, watched) = watch::channel(Link::Up);
        let refused = Arc::new(AtomicUsize::new(0));
        let counter = refused.clone();
        let accepting = Background::start(async move {
            while let Ok((client, _)) = listener.accept().await {
                counter.fetch_add(usize::from(*watched.borrow() == Link::Cut), Relaxed);
                tokio::spawn(carry(client, server_port, watched.clone()));
            }
        });
        Self { port, link, refused, _accepting: accepting }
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

    pub fn mend(&self) {
        self.link.send_replace(Link::Up);
    }
}

async fn carry(mut client: TcpStream, server_port: u16, mut link: watch::Receiver<Link>) {
    let copy = async {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        copy_bidirectional(&mut client, &mut server).await
    };
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link != Link::Up) => {}
        _ = copy => {}
    }
    let _ = link.wait_for(|link| *link != Link::Silent).await;
}
