//! Mutual TLS. Both ends must show a certificate for the group's name.

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::{Resumption, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::Error;

/// How long a connection may be idle before TCP asks whether the other machine is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// A member's certificate and key, and the authorities whose certificates it accepts.
#[derive(Clone)]
pub struct Credentials {
    certificate: CertificateDer<'static>,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

/// The provider that the application has installed for rustls, or else its default.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| rustls::crypto::aws_lc_rs::default_provider().into())
}

fn unusable<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |cause| Error::Credentials(format!("{what}: {cause}"))
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = Some(found.map_err(unusable(what))?).filter(|found| !found.is_empty());
    found.ok_or("there is no certificate").map_err(unusable(what))
}

impl Credentials {
    /// From the contents of three PEM files. `chain` begins with the member's own certificate, which
    /// must name the group among its DNS names and be allowed for both servers and clients.
    ///
    /// ```no_run
    /// use std::fs::read;
    ///
    /// let credentials =
    ///     annex_net::Credentials::from_pem(read("ca.crt")?, read("tls.crt")?, read("tls.key")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_pem(
        authorities: impl AsRef<[u8]>,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(authorities.as_ref(), "the authorities")? {
            roots.add(authority).map_err(unusable("the authorities"))?;
        }
        let (roots, chain) = (Arc::new(roots), certificates(chain.as_ref(), "the chain")?);
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.as_ref())
            .map_err(|_| Error::Credentials("the key is not a private key in PEM".into()))?;

        let provider = provider();
        let versions = [&rustls::version::TLS13];
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let verifier = verifier.build().map_err(unusable("the authorities"))?;
        let server = ServerConfig::builder_with_provider(provider.clone());
        let server = server.with_protocol_versions(&versions).and_then(|server| {
            server
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), key.clone_key())
        });
        let client =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions);
        let client = client.and_then(|it| {
            it.with_root_certificates(roots).with_client_auth_cert(chain.clone(), key)
        });
        let mut server = server.map_err(unusable("the chain and the key"))?;
        let mut client = client.map_err(unusable("the chain and the key"))?;
        // A resumed session would skip the check of a certificate that may have expired since.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        Ok(Self { certificate: chain[0].clone(), client: client.into(), server: server.into() })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Credentials that are known to be for one group.
pub(crate) struct Tls {
    pub group: DnsName<'static>,
    credentials: Credentials,
}

impl Tls {
    pub(crate) fn new(group: &str, credentials: Credentials) -> Result<Self, Error> {
        let invalid = |_| Error::Settings(format!("the group's name {group:?} is not a DNS name"));
        let group = DnsName::try_from(group.trim_end_matches('.')).map_err(invalid)?;
        let tls = Self { group: group.to_lowercase_owned(), credentials };
        tls.authorise(&tls.credentials.certificate).map_err(unusable("the chain"))?;
        Ok(tls)
    }

    fn name(&self) -> ServerName<'static> {
        ServerName::DnsName(self.group.clone())
    }

    fn authorise(&self, certificate: &CertificateDer) -> Result<(), rustls::Error> {
        verify_server_name(&ParsedCertificate::try_from(certificate)?, &self.name())
    }

    pub(crate) async fn connect(&self, address: &str) -> io::Result<client::TlsStream<TcpStream>> {
        let socket = tuned(TcpStream::connect(address).await?)?;
        TlsConnector::from(self.credentials.client.clone()).connect(self.name(), socket).await
    }

    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let stream =
            TlsAcceptor::from(self.credentials.server.clone()).accept(tuned(socket)?).await?;
        let session = stream.get_ref().1;
        // One certificate may name several groups.
        if session.server_name() != Some(self.group.as_ref()) {
            return Err(io::Error::other("the client asked for another group"));
        }
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let certificate = certificate.ok_or(rustls::Error::NoCertificatesPresented);
        certificate.and_then(|it| self.authorise(it)).map_err(io::Error::other)?;
        Ok(stream)
    }
}

fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    Ok(socket)
}
