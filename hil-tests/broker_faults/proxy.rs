//! A TCP proxy on loopback that can leave connections half open.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// Both ends stay open until this is dropped.
struct Relay {
    ends: [TcpStream; 2],
    is_frozen: AtomicBool,
}

impl Relay {
    fn copy(&self, from: usize) {
        let (mut source, mut sink, mut bytes) = (&self.ends[from], &self.ends[1 - from], [0; 4096]);
        let is_frozen = || self.is_frozen.load(Ordering::Relaxed);
        while let Ok(length @ 1..) = source.read(&mut bytes) {
            if !is_frozen() && sink.write_all(&bytes[..length]).is_err() {
                break;
            }
        }
        if !is_frozen() {
            self.close();
        }
    }

    fn close(&self) {
        self.ends.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

pub struct Proxy {
    pub port: u16,
    relays: Arc<Mutex<Vec<Arc<Relay>>>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), relays: Arc::default() };
        let relays = proxy.relays.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let ends = [client, TcpStream::connect(("127.0.0.1", target)).unwrap()];
                let relay = Arc::new(Relay { ends, is_frozen: false.into() });
                relays.lock().unwrap().push(relay.clone());
                for (from, relay) in [(0, relay.clone()), (1, relay)] {
                    std::thread::spawn(move || relay.copy(from));
                }
            }
        });
        proxy
    }

    /// The connections so far swallow every byte from now on, and pass on no close. New ones work.
    pub fn freeze(&self) {
        self.relays.lock().unwrap().iter().for_each(|relay| relay.is_frozen.store(true, Ordering::Relaxed));
    }

    pub fn close_frozen(&self) {
        let relays = self.relays.lock().unwrap();
        relays.iter().filter(|relay| relay.is_frozen.load(Ordering::Relaxed)).for_each(|relay| relay.close());
    }
}
