//! Mirrors a prefix of etcd: `cargo run --features etcd --example etcd -- 127.0.0.1:2379`.

use std::error::Error;
use std::time::Duration;

use furrballs::{Cache, Etcd, Mirror};

fn main() -> Result<(), Box<dyn Error>> {
    let endpoints = std::env::args().skip(1).collect();
    println!("{}", greet(endpoints)?);
    Ok(())
}

pub(crate) fn greet(endpoints: Vec<String>) -> Result<String, Box<dyn Error>> {
    let etcd = Etcd::prefix(endpoints, "furrballs-example/").connect()?;
    let mirror = Mirror::new(etcd.clone(), &Cache::new(64 << 20)?);
    let local = mirror.within(Duration::from_secs(1));

    etcd.put("name", "Ada")?;
    let name = local.get("name")?.ok_or("another process has deleted the key")?;
    etcd.delete("name")?;
    Ok(format!("Hello, {}", String::from_utf8_lossy(&name)))
}
