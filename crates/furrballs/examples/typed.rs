//! Caches of Rust types: a serde structure, plain data and a counter.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use furrballs::{Cache, Error, Plain, Serde, TypedCache, Update};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    name: String,
    roles: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Position {
    latitude: f64,
    longitude: f64,
}

fn main() -> Result<(), Error> {
    let cache = Cache::builder(16 << 20).time_to_live(Duration::from_secs(300)).build()?;
    let users = TypedCache::<String, Serde<User>>::from(cache);
    let look_up = || User { name: "Ada".into(), roles: vec!["admin".into()] };
    let ada = users.get_or_insert_with("ada", look_up)?;
    println!("{ada:?}, for {:.0?}", users.time_left("ada")?);
    assert_eq!(users.get("ada")?, Some(ada));

    let positions = TypedCache::<u64, Plain<Position>>::new(1 << 20)?;
    let greenwich = Position { latitude: 51.4769, longitude: 0.0 };
    positions.insert(&7, &greenwich)?;
    assert_eq!(positions.get(&7)?, Some(greenwich));

    let visits = TypedCache::<String, u64>::new(1 << 20)?;
    for _ in 0..3 {
        visits.compute("/", |count| Update::Insert(count.unwrap_or(0) + 1))?;
    }
    println!("{:?} visits", visits.get("/")?);
    assert_eq!(visits.get("/")?, Some(3));
    Ok(())
}
