//! The connection string, and a socket to each server that it names.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation};

use super::tls::{Tls, TlsOptions};
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 5432;
/// The parser's own messages can quote a piece of a password that was not escaped.
const MALFORMED: &str = "the connection string is malformed, or has an unknown option; \
    in a URL, percent-encode the password";

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Address {
    /// Asks for no TLS, which [`Address::dial`] has seen to.
    pub(super) config: Config,
    pub user: String,
    pub endpoints: Vec<Endpoint>,
    tls: Tls,
}

/// One of the servers in a connection string.
#[derive(Clone)]
pub(crate) struct Endpoint {
    host: Host,
    ip: Option<IpAddr>,
    port: u16,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| Error::Settings(why.into());
        let mut tls = TlsOptions::default();
        let is_url = ["postgres://", "postgresql://"].iter().any(|it| text.starts_with(it));
        let rest = if is_url { sift_url(text, &mut tls) } else { sift_keywords(text, &mut tls) };
        let rest = rest.filter(|_| !text.contains('\0')).ok_or_else(|| invalid(MALFORMED))?;
        let mut config: Config = rest.parse().map_err(|_| invalid(MALFORMED))?;
        if config.get_channel_binding() == ChannelBinding::Require {
            return Err(invalid(
                "channel_binding=require is not supported; use sslmode=verify-full",
            ));
        }
        if config.get_ssl_negotiation() == SslNegotiation::Direct {
            return Err(invalid("sslnegotiation=direct is not supported"));
        }
        let user = config.get_user().ok_or_else(|| invalid("the connection string has no user"))?;
        let (user, endpoints) = (user.to_owned(), endpoints(&config).map_err(invalid)?);
        config.ssl_mode(SslMode::Disable);
        if config.get_application_name().is_none() {
            config.application_name("leafcache-postgres");
        }
        Ok(Self { config, user, endpoints, tls: Tls::new(tls)? })
    }

    /// A socket that is ready for the start-up message.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Box<dyn Socket>> {
        let unreachable = |error| Error::unavailable(format_args!("{endpoint}: {error}"));
        let Endpoint { host, ip, port } = endpoint;
        match host {
            Host::Tcp(name) => {
                let socket = match ip {
                    Some(ip) => TcpStream::connect((*ip, *port)).await,
                    None => TcpStream::connect((&name[..], *port)).await,
                };
                let socket = socket.map_err(unreachable)?;
                socket.set_nodelay(true).map_err(unreachable)?;
                self.tls.secure(socket, name).await
            }
            #[cfg(unix)]
            Host::Unix(folder) => {
                let path = folder.join(format!(".s.PGSQL.{port}"));
                Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?))
            }
        }
    }
}

impl Endpoint {
    pub(crate) fn is_tcp(&self) -> bool {
        matches!(self.host, Host::Tcp(_))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) => write!(formatter, "{}:{}", name.escape_debug(), self.port),
            #[cfg(unix)]
            Host::Unix(folder) => write!(formatter, "{folder:?}:{}", self.port),
        }
    }
}

fn endpoints(config: &Config) -> Result<Vec<Endpoint>, &'static str> {
    let (hosts, ips, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(ips.len());
    if count == 0 {
        return Err("the connection string has no host");
    }
    let fits = |length| length == 0 || length == count;
    if !(fits(hosts.len()) && fits(ips.len()) && (fits(ports.len()) || ports.len() == 1)) {
        return Err("the numbers of hosts, addresses and ports differ");
    }
    // What follows an `@` in a password would be taken for the host, and appear in errors.
    if hosts.iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@'))) {
        return Err(MALFORMED);
    }
    let endpoint = |index: usize| Endpoint {
        host: hosts.get(index).cloned().unwrap_or_else(|| Host::Tcp(ips[index].to_string())),
        ip: ips.get(index).copied(),
        port: ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT),
    };
    Ok((0..count).map(endpoint).collect())
}

/// Moves the options of TLS, most of which [`Config`] does not know, from a URL into `tls`.
fn sift_url(url: &str, tls: &mut TlsOptions) -> Option<String> {
    let authority = url.find("//")? + 2;
    let credentials = url[authority..].split('/').next()?.find('@').unwrap_or(0);
    // After a password's own `@`, its next piece would be taken for the host, and appear in errors.
    if url[authority + credentials..].split('?').next()?.matches('@').count() > 1 {
        return None;
    }
    let Some(query) = url[authority + credentials..].find('?') else { return Some(url.into()) };
    let (base, query) = url.split_at(authority + credentials + query + 1);
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=')?;
        if !tls.set(name, &percent_decode_str(value).decode_utf8_lossy()) {
            // `Config` ends the credentials at the first `@`, wherever that is.
            kept.push(pair.replace('@', "%40"));
        }
    }
    Some(base.to_owned() + &kept.join("&"))
}

/// As [`sift_url`], for `name=value` pairs.
fn sift_keywords(text: &str, tls: &mut TlsOptions) -> Option<String> {
    let (mut rest, mut kept) = (text.trim_start(), String::new());
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let mut letters = after.trim_start().chars();
        let is_quoted = letters.as_str().starts_with('\'') && letters.next().is_some();
        let mut value = String::new();
        loop {
            match letters.next() {
                Some('\\') => value.extend(letters.next()),
                Some('\'') if is_quoted => break,
                Some(letter) if is_quoted || !letter.is_whitespace() => value.push(letter),
                None if is_quoted => return None,
                _ => break,
            }
        }
        if !tls.set(name.trim_end(), &value) {
            kept += &rest[..rest.len() - letters.as_str().len()];
            kept.push(' ');
        }
        rest = letters.as_str().trim_start();
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(address: &Address) -> Vec<String> {
        address.endpoints.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn both_forms_keep_the_password_and_the_hosts() {
        for text in [
            "postgres://app:a%20'b?@one:7,two/shop?sslmode=verify-full&connect_timeout=3",
            "postgresql://one:7,two/shop?user=app&sslmode=require&password=a%20'b?",
            r"user = app sslmode='verify-full' password='a \'b?' host=one,two port=7,5432 dbname=shop",
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!(address.config.get_password(), Some(&b"a 'b?"[..]), "{text}");
            assert_eq!((&address.user[..], address.config.get_dbname()), ("app", Some("shop")));
            assert_eq!(endpoints(&address), ["one:7", "two:5432"]);
        }
        let address = Address::parse("postgres://one/shop?user=app&password=a@b").unwrap();
        assert_eq!(address.config.get_password(), Some(&b"a@b"[..]));
        assert_eq!(endpoints(&address), ["one:5432"]);
    }

    #[test]
    fn no_error_quotes_a_password() {
        for text in [
            "postgres://app:top@secret@host/shop",
            "postgres://app:top@secret/1@host/shop",
            "host=one user=app password=top secret=1",
            "host=one user=app password=top secret",
            "host=one user=app password='secret",
            "host=one user=app password=secret sslmode=sure",
            "host=one user=app password=secret channel_binding=require",
            "host=one,two port=1,2,3 user=app password=secret",
            "user=app password=secret",
            "host=one password=secret",
        ] {
            let Err(error @ Error::Settings(_)) = Address::parse(text) else { panic!("{text}") };
            assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
        }
    }
}
