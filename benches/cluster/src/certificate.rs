//! Certificates for tests of TLS.

use etcd_client::{Certificate, Identity, TlsOptions};

/// A certificate for 127.0.0.1 that is its own authority.
pub struct SelfSigned {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl SelfSigned {
    /// A new one, with a key of its own.
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a key");
        Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() }
    }

    /// Options that accept only a server with this certificate.
    pub fn trusted(&self) -> TlsOptions {
        TlsOptions::new().ca_certificate(Certificate::from_pem(&self.certificate))
    }

    /// What a client needs to show this certificate.
    pub fn shown(&self) -> Identity {
        Identity::from_pem(&self.certificate, &self.key)
    }
}
