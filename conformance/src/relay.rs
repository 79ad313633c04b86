//! A TCP relay on loopback that a test can cut, or make lose what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// Stands before a broker that sends clients back through their service URL, and so carries all their connections.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    connections: Mutex<Vec<Arc<Connection>>>,
    down: AtomicBool,
    ended: AtomicBool,
}

#[derive(Debug)]
struct Connection {
    /// The client's socket, then the broker's, each with whether what it sends is lost.
    ends: [(TcpStream, AtomicBool); 2],
}

impl Relay {
    /// Starts relaying to the broker at a `pulsar://` URL.
    pub fn to(url: &str) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Shared::default()));
        let (address, target, own) =
            (listener.local_addr().unwrap(), url.trim_start_matches("pulsar://").to_owned(), shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !own.ended.load(SeqCst)) {
                let mut connections = own.connections.lock().unwrap();
                let Some(Ok(broker)) = (!own.down.load(SeqCst)).then(|| TcpStream::connect(&target)) else { continue };
                let connection =
                    Arc::new(Connection { ends: [client, broker].map(|socket| (socket, AtomicBool::new(false))) });
                connections.push(connection.clone());
                for from in 0..2 {
                    let connection = connection.clone();
                    thread::spawn(move || connection.copy(from));
                }
            }
        });
        Self { address, shared }
    }

    /// The service URL that leads through it.
    pub fn url(&self) -> String {
        format!("pulsar://{}", self.address)
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.shared.connections.lock().unwrap().drain(..).for_each(|connection| connection.close());
    }

    /// While it is down, it closes every connection, new ones too.
    pub fn set_down(&self, down: bool) {
        self.shared.down.store(down, SeqCst);
        if down {
            self.cut();
        }
    }

    /// On the present connections, loses all that clients send, and all that the broker sends, as chosen.
    pub fn lose(&self, from_client: bool, from_broker: bool) {
        for connection in &*self.shared.connections.lock().unwrap() {
            connection.ends[0].1.store(from_client, SeqCst);
            connection.ends[1].1.store(from_broker, SeqCst);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.ended.store(true, SeqCst);
        self.cut();
        let _ = TcpStream::connect(self.address);
    }
}

impl Connection {
    fn copy(&self, from: usize) {
        let ((source, lost), (sink, _), mut buffer) = (&self.ends[from], &self.ends[1 - from], vec![0; 64 << 10]);
        let _ = sink.set_nodelay(true);
        while let Ok(count @ 1..) = (&*source).read(&mut buffer) {
            if !lost.load(SeqCst) && (&*sink).write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        self.close();
    }

    fn close(&self) {
        self.ends.iter().for_each(|(socket, _)| drop(socket.shutdown(Shutdown::Both)));
    }
}
