//! An axum service that caches a slow query for a minute.
//!
//! It serves on a free local port, sends itself a burst of requests, and stops.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use furrballs::Cache;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

struct Service {
    reports: Cache,
    queries: AtomicU64,
}

impl Service {
    /// Stands for a database.
    async fn slow_query(&self, year: u16) -> Result<String, StatusCode> {
        self.queries.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(200)).await;
        if year < 2000 { Err(StatusCode::NOT_FOUND) } else { Ok(format!("The report for {year}")) }
    }
}

async fn report(
    State(service): State<Arc<Service>>,
    Path(year): Path<u16>,
) -> Result<Vec<u8>, StatusCode> {
    let query = service.slow_query(year);
    Ok(service.reports.try_get_or_insert_async(year.to_le_bytes(), query).await?.into())
}

async fn request(server: SocketAddr, path: &str) -> std::io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(server).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let reports = Cache::builder(64 << 20)
        .time_to_live(Duration::from_secs(60))
        .refresh_ahead(Duration::from_secs(10))
        .build()?;
    let service = Arc::new(Service { reports, queries: 0.into() });
    let routes = Router::new().route("/reports/{year}", get(report)).with_state(service.clone());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let server = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());

    let burst: JoinSet<_> = (0..32).map(|_| request(server, "/reports/2024")).collect();
    for response in burst.join_all().await {
        assert!(response?.ends_with("The report for 2024"));
    }
    let queries = service.queries.load(Relaxed);
    println!("32 requests made {queries} query");
    assert_eq!(queries, 1);

    assert!(request(server, "/reports/1999").await?.contains("404 Not Found"));
    assert_eq!(service.reports.len(), 1, "an error is not cached");
    Ok(())
}
