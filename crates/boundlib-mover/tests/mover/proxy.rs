//! A link between the client and the server that fails once, after some bytes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// A cut loses up to this much of each connection, which is counted all the same.
pub const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Cut,
    /// The client's connections close, and the server's fall silent.
    CutUnnoticed,
    FlipBit,
}

#[derive(Default)]
struct State {
    /// In both directions.
    bytes: usize,
    pairs: Vec<[TcpStream; 2]>,
}

impl State {
    fn cut(&mut self, fault: Fault) {
        for [client, server] in self.pairs.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
            if fault == Fault::Cut {
                // Closing it resets a sender that is waiting for room.
                let _ = server.shutdown(Shutdown::Both);
            } else {
                std::mem::forget(server);
            }
        }
    }
}

pub struct Proxy {
    pub address: SocketAddr,
    fault: Fault,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn new(server: SocketAddr, fault: Fault, after_bytes: usize) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { address: listener.local_addr().unwrap(), fault, state: Arc::default() };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let pair = [client.unwrap(), TcpStream::connect(server).unwrap()];
                for (from, to) in [(0, 1), (1, 0)] {
                    let [from, to] = [from, to].map(|end: usize| pair[end].try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    let state = state.clone();
                    std::thread::spawn(move || relay(from, to, &state, fault, after_bytes));
                }
                state.lock().unwrap().pairs.push(pair);
            }
        });
        proxy
    }

    /// For a copy whose data doesn't come this way.
    pub fn cut_now(&self) {
        self.state.lock().unwrap().cut(self.fault);
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, state: &Mutex<State>, fault: Fault, after_bytes: usize) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut state = state.lock().unwrap();
        let is_due = (state.bytes..state.bytes + length).contains(&after_bytes);
        state.bytes += length;
        match fault {
            _ if !is_due => {}
            Fault::FlipBit => buffer[length / 2] ^= 1,
            Fault::Cut | Fault::CutUnnoticed => return state.cut(fault),
        }
        drop(state);
        if to.write_all(&buffer[..length]).is_err() {
            return;
        }
    }
    if fault != Fault::CutUnnoticed {
        let _ = to.shutdown(Shutdown::Write);
    }
}
