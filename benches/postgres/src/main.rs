//! `cargo xtask bench postgres`: a mirror beside the usual ways to read a table. The server is on
//! loopback, with default settings.

mod load;
mod reads;
mod visibility;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use furrballs::postgres::client;
use furrballs::{Cache, Postgres, TableMirror};
use furrballs_harness::report::{Output, Table};
use furrballs_postgres_server::Server;
use serde::Deserialize;

/// Both sides allocate for every row, so they get the fastest allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures a mirror of a PostgreSQL table
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench postgres")]
struct Options {
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Rows in the table [default: 100,000, and 1,000,000 for load]
    #[arg(long, value_parser = value_parser!(u32).range(1..=20_000_000))]
    rows: Option<u32>,
    /// Bytes in a further column of text, which from 2,000 on is in TOAST
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=1 << 20))]
    note_bytes: u32,
    /// Runs of each measurement
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Milliseconds in a run of reads
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(1..))]
    millis: u64,
    #[command(flatten)]
    output: Output,
    /// Be the process whose memory `load` measures: a connection string and a capacity
    #[arg(long, hide = true, num_args = 2)]
    load_from: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Typed reads within a window and by default, beside prepared SELECTs through a pool
    Reads,
    /// From a commit to a read that shows it, beside a bare replication stream
    Visibility,
    /// The time and memory of a first load, beside a binary COPY
    Load,
}

#[derive(Debug, PartialEq, Deserialize)]
struct User {
    id: i64,
    name: String,
    email: String,
    visits: i64,
    active: bool,
    note: Option<String>,
}

impl User {
    fn of(row: &client::Row) -> Result<Self> {
        Ok(Self {
            id: row.try_get(0)?,
            name: row.try_get(1)?,
            email: row.try_get(2)?,
            visits: row.try_get(3)?,
            active: row.try_get(4)?,
            note: row.try_get(5)?,
        })
    }
}

struct Bench<'a> {
    server: Server,
    options: &'a Options,
    rows: u32,
}

impl Bench<'_> {
    fn print(&self, table: Table) -> Result<()> {
        let version = self.server.value::<String>("SHOW server_version");
        let caption = format!("PostgreSQL {version}, {} rows", self.rows);
        Ok(self.options.output.print(&table.captioned(caption))?)
    }

    fn url(&self) -> String {
        self.server.url("postgres")
    }

    /// Enough for every row.
    fn capacity(&self) -> usize {
        (16 << 20) + self.rows as usize * (160 + 2 * self.options.note_bytes as usize)
    }

    fn mirror(&self) -> Result<TableMirror<User>> {
        let table = Postgres::table(self.url(), "users").connect()?;
        let mirror = TableMirror::new(&table, &Cache::new(self.capacity())?);
        mirror.untyped().refresh()?;
        Ok(mirror)
    }
}

fn main() -> Result<()> {
    let options = &Options::parse();
    if let [url, capacity] = &options.load_from[..] {
        return load::measure_memory(url, capacity.parse()?);
    }
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let (usual_rows, run): (_, fn(&Bench) -> Result<()>) = match part {
            Part::Reads => (100_000, reads::run),
            Part::Visibility => (100_000, visibility::run),
            Part::Load => (1_000_000, load::run),
        };
        let (server, rows, note) =
            (Server::start(""), options.rows.unwrap_or(usual_rows), options.note_bytes);
        server.run(&format!(
            "CREATE TABLE users (id bigint, name text, email text, visits bigint, active bool, note text);
            ALTER TABLE users ALTER note SET STORAGE EXTERNAL;
            INSERT INTO users SELECT n, 'user ' || n, left(md5(n::text), 12) || '@example.com', 0,
                n % 7 > 0, nullif(rpad('', {note}, md5(n::text)), '') FROM generate_series(0, {rows} - 1) n;
            ALTER TABLE users ADD PRIMARY KEY (id); CREATE PUBLICATION furrballs FOR TABLE users"
        ));
        server.run("VACUUM ANALYZE users");
        server.run("CHECKPOINT");
        run(&Bench { server, options, rows })?;
    }
    Ok(())
}
