//! TLS, with the modes and the meanings that libpq gives them.

use std::fmt::Display;
use std::sync::Arc;

use pgwire_replication::protocol::framing::write_ssl_request;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::address::Socket;
use crate::error::{Error, Result, of_wire};

/// The part of a connection string that concerns TLS.
#[derive(Default)]
pub(super) struct TlsOptions {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    /// False if the option is not one of TLS.
    pub(super) fn set(&mut self, name: &str, value: &str) -> bool {
        let option = match name {
            "sslmode" => &mut self.mode,
            "sslrootcert" => &mut self.roots,
            "sslcert" => &mut self.certificate,
            "sslkey" => &mut self.key,
            _ => return false,
        };
        *option = Some(value.into());
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyName,
}

pub(super) struct Tls {
    mode: Mode,
    connector: TlsConnector,
}

impl Tls {
    pub(super) fn new(options: TlsOptions) -> Result<Self> {
        let file = options.roots.as_deref().filter(|&roots| roots != "system");
        let mode = match options.mode.as_deref() {
            None if options.roots.as_deref() == Some("system") => Mode::VerifyName,
            Some("disable") => Mode::Disable,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyAuthority,
            Some("verify-full") => Mode::VerifyName,
            Some(_) => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(invalid("sslmode", format_args!("it must be {modes}")));
            }
        };
        let roots = match file {
            Some(file) => Some(read_roots(file)?),
            None if mode == Mode::VerifyName => {
                Some(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect())
            }
            None if mode == Mode::VerifyAuthority || options.roots.is_some() => {
                let why = "public authorities certify anyone, so use verify-full or name a file";
                return Err(invalid("sslrootcert", why));
            }
            None => None,
        };

        let installed = CryptoProvider::get_default().cloned();
        let provider = installed.unwrap_or_else(|| crypto::aws_lc_rs::default_provider().into());
        let algorithms = provider.signature_verification_algorithms;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|why| invalid("the installed provider of rustls", why))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { mode, roots, algorithms }));
        let config = match (options.certificate, options.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|_| invalid("sslkey", "it names no readable, unencrypted key"))?;
                let chain = read_certificates("sslcert", &certificate)?;
                config.with_client_auth_cert(chain, key).map_err(|why| invalid("sslkey", why))?
            }
            _ => return Err(invalid("sslcert and sslkey", "give both or neither")),
        };
        Ok(Self { mode, connector: Arc::new(config).into() })
    }

    pub(super) async fn secure(
        &self,
        mut socket: TcpStream,
        host: &str,
    ) -> Result<Box<dyn Socket>> {
        if self.mode == Mode::Disable {
            return Ok(Box::new(socket));
        }
        write_ssl_request(&mut socket).await.map_err(of_wire)?;
        match socket.read_u8().await.map_err(Error::unavailable)? {
            b'S' => {}
            b'N' if self.mode == Mode::Prefer => return Ok(Box::new(socket)),
            b'N' => return Err(Error::Refused("sslmode requires TLS, which is off".into())),
            _ => return Err(Error::unavailable("the server did not answer the request for TLS")),
        }
        let name = ServerName::try_from(host.to_owned()).map_err(|why| invalid("host", why))?;
        match self.connector.connect(name, socket).await {
            Ok(socket) => Ok(Box::new(socket)),
            Err(error) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
                Err(Error::Refused(format!("TLS failed: {error}")))
            }
            Err(error) => Err(Error::unavailable(error)),
        }
    }
}

fn invalid(option: &str, why: impl Display) -> Error {
    Error::Settings(format!("{option}: {why}"))
}

fn read_certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    Some(certificates.map_err(|why| invalid(option, why))?)
        .filter(|it: &Vec<_>| !it.is_empty())
        .ok_or_else(|| invalid(option, "the file holds no certificate"))
}

fn read_roots(file: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates("sslrootcert", file)? {
        roots.add(certificate).map_err(|why| invalid("sslrootcert", why))?;
    }
    Ok(roots)
}

/// Checks as much of a certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    mode: Mode,
    /// Present in both modes that verify, and in any other if the user has named a file.
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (certificate, all) =
                (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, chain, now, all)?;
            if self.mode == Mode::VerifyName {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
