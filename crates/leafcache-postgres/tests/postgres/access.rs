//! Passwords and TLS, on both kinds of connection.

use furrballs_postgres_server::{Server, self_signed};
use leafcache_postgres::{Error, Postgres, Row};

use crate::support::*;

fn try_reading(url: &str) -> Result<(), Error> {
    let builder = Postgres::table(url, "t").timeout(TIMEOUT);
    assert!(!format!("{builder:?}").contains("secret"));
    let table = builder
        .connect()
        .inspect_err(|error| assert!(!format!("{error} {error:?}").contains("secret")))?;
    assert!(!format!("{table:?}").contains("secret"));
    assert_eq!(text(&mirror::<Row>(&table), 1).unwrap(), "one");
    Ok(())
}

fn allow(server: &mut Server, rules: &str) {
    server.write_file(
        "pg_hba.conf",
        &format!("local all all trust\nhost all postgres 127.0.0.1/32 trust\n{rules}"),
    );
    server.restart();
}

#[track_caller]
fn assert_refused(url: &str, why: &str) {
    let outcome = try_reading(url);
    assert!(matches!(&outcome, Err(Error::Refused(text)) if text.contains(why)), "{outcome:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn scram_over_tls_checks_as_much_as_each_mode_says() {
    // SASLprep makes the no-break space a plain one.
    let mut server = server(&format!("{SIMPLE}; ALTER ROLE app PASSWORD 'top\u{a0}secret'"));
    let url = format!("{} password='top\u{a0}secret'", server.url("app"));
    assert_refused(&format!("{url} sslmode=require"), "TLS");

    let roots = server.enable_tls().display().to_string();
    allow(&mut server, "hostssl all app 127.0.0.1/32 scram-sha-256");
    let strangers =
        server.write_file("stranger.crt", &self_signed("127.0.0.1").0).display().to_string();
    let misnamed = url.replace("host=", "host=db.example hostaddr=");
    try_reading(&format!("{url} sslmode=verify-full sslrootcert={roots}")).unwrap();
    try_reading(&format!("{misnamed} sslmode=verify-ca sslrootcert={roots}")).unwrap();
    try_reading(&url).unwrap();
    assert_refused(&format!("{misnamed} sslmode=verify-full sslrootcert={roots}"), "TLS");
    assert_refused(&format!("{url} sslmode=verify-full"), "TLS");
    assert_refused(&format!("{url} sslmode=require sslrootcert={strangers}"), "TLS");
    assert_refused(&format!("{url} sslmode=disable"), "pg_hba.conf");
    assert_refused(&format!("{url} password=other-secret"), "password authentication failed");
    assert_refused(&server.url("app"), "password missing");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_event_holds_a_password() {
    // Events come from the connection's own thread, so the subscriber needs a process to itself.
    let Some(url) = Child::url() else {
        let mut server = server(&format!("{SIMPLE}; ALTER ROLE app PASSWORD 'secret'"));
        allow(&mut server, "host all app 127.0.0.1/32 password");
        let events = Child::spawn(&server).finish();
        assert!(
            events.contains("following PostgreSQL") && events.contains("authentication failed")
        );
        return assert!(!events.contains("secret"), "{events}");
    };
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    try_reading(&format!("{url} password=secret")).unwrap();
    assert_refused(&format!("{url} password=other-secret"), "password authentication failed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_other_ways_to_sign_in_work() {
    let mut server = server(&format!(
        "{SIMPLE}; SET password_encryption = md5; ALTER ROLE app PASSWORD 'secret'"
    ));
    try_reading(&server.unix_url("app")).unwrap();
    for method in ["md5", "password"] {
        allow(&mut server, &format!("host all app 127.0.0.1/32 {method}"));
        try_reading(&format!("postgres://app:secret@127.0.0.1:{}/postgres", server.port()))
            .unwrap();
    }

    let (certificate, key) = self_signed("app");
    let [certificate, key] =
        [("app.crt", certificate), ("app.key", key)].map(|(name, it)| server.write_file(name, &it));
    server.run("ALTER SYSTEM SET ssl_ca_file = 'app.crt'");
    server.enable_tls();
    allow(&mut server, "hostssl all app 127.0.0.1/32 cert");
    try_reading(&format!(
        "{} sslcert={} sslkey={}",
        server.url("app"),
        certificate.display(),
        key.display()
    ))
    .unwrap();
    assert_refused(&server.url("app"), "certificate");
}
