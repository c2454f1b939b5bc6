//! The network between a client and one server, for a test to break and to watch.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// Passes TCP connections on to a server.
pub struct Relay {
    endpoint: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    target: String,
    unplugged: bool,
    stalled: bool,
    dropped: bool,
    clients: Vec<TcpStream>,
    connections: usize,
    bytes: usize,
}

impl Relay {
    /// A relay on loopback to the server at `endpoint`.
    pub fn to(endpoint: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay =
            Self { endpoint: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        relay.redirect(endpoint);
        let shared = relay.shared.clone();
        thread::spawn(move || shared.accept(&listener));
        relay
    }

    /// Its address for clients.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Sends new connections to another server.
    pub fn redirect(&self, endpoint: &str) {
        self.shared.change(|state| state.target = endpoint.replace("http://", ""));
    }

    /// Closes every connection, and any new ones until `meanwhile` returns.
    pub fn unplugged<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        self.shared.change(State::unplug);
        let outcome = meanwhile();
        self.shared.change(|state| state.unplugged = false);
        outcome
    }

    /// Passes nothing on until `meanwhile` returns. Each side finds the other frozen.
    pub fn stalled<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        self.shared.change(|state| state.stalled = true);
        let outcome = meanwhile();
        self.shared.change(|state| state.stalled = false);
        outcome
    }

    /// The connections that it has passed on so far.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().unwrap().connections
    }

    /// The bytes that it has passed on so far, in both directions.
    pub fn bytes(&self) -> usize {
        self.shared.state.lock().unwrap().bytes
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.change(|state| {
            state.unplug();
            (state.stalled, state.dropped) = (false, true);
        });
        // Wakes the thread that accepts, so that it can end.
        _ = TcpStream::connect(&self.endpoint);
    }
}

impl State {
    fn unplug(&mut self) {
        self.unplugged = true;
        self.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.resumed.notify_all();
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let mut state = self.state.lock().unwrap();
            if state.dropped {
                return;
            }
            if !state.unplugged
                && let Ok(server) = TcpStream::connect(&state.target)
            {
                for ends in [[&client, &server], [&server, &client]] {
                    let [from, to] = ends.map(|end| end.try_clone().unwrap());
                    let shared = self.clone();
                    thread::spawn(move || shared.forward(from, to));
                }
                state.connections += 1;
                state.clients.push(client);
            }
        }
    }

    fn forward(&self, mut from: TcpStream, mut to: TcpStream) {
        _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let state = self.state.lock().unwrap();
            self.resumed.wait_while(state, |state| state.stalled).unwrap().bytes += length;
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    }
}
