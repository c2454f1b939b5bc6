//! Certificates, and plain blocking TLS that uses them without the product's help.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use furrballs::peers::Credentials;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};
use serde::{Deserialize, Serialize};

/// The name of the fleet's group.
pub const GROUP: &str = "fleet.test";

/// A certificate authority with a key of its own.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Three texts in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    /// The authority that its holder trusts.
    pub authority: String,
    /// Its certificate.
    pub certificate: String,
    /// Its private key.
    pub key: String,
}

impl Authority {
    /// A new one.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "the fleet's authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An identity for these groups.
    pub fn issue(&self, groups: &[&str]) -> Identity {
        self.issue_until(groups, 4000)
    }

    /// An identity that expires at the start of `year`.
    pub fn issue_until(&self, groups: &[&str], year: i32) -> Identity {
        let names = Vec::from_iter(groups.iter().map(|&group| group.to_owned()));
        let (mut params, key) =
            (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).unwrap().pem();
        Identity { authority: self.0.pem(), certificate, key: key.serialize_pem() }
    }
}

fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

impl Identity {
    /// As peers take it.
    pub fn credentials(&self) -> Credentials {
        Credentials::from_pem(&self.authority, &self.certificate, &self.key).unwrap()
    }

    fn parse(&self) -> (Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = |pem: &String| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&self.authority)).unwrap();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        (roots.into(), vec![certificate(&self.certificate)], key)
    }

    /// A client of `group`, which shows its certificate or is anonymous.
    pub fn connect(
        &self,
        address: &str,
        group: &'static str,
        shows_certificate: bool,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let (roots, chain, key) = self.parse();
        let config = ClientConfig::builder_with_provider(provider());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = if shows_certificate {
            config.with_client_auth_cert(chain, key).unwrap()
        } else {
            config.with_no_client_auth()
        };
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let session = ClientConnection::new(config.into(), group.try_into().unwrap()).unwrap();
        Ok(StreamOwned::new(session, socket))
    }

    /// The server's end of `socket`, for a client that shows a certificate.
    pub fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<StreamOwned<ServerConnection, TcpStream>> {
        let (roots, chain, key) = self.parse();
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots, provider()).build().unwrap();
        let config = ServerConfig::builder_with_provider(provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config =
            config.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap();
        socket.set_nodelay(true)?;
        Ok(StreamOwned::new(ServerConnection::new(config.into()).unwrap(), socket))
    }
}
