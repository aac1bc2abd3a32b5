//! Ed25519 keys: a host's own, and those that it pins.

use std::fmt;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::protocol::{hex, unhex};
use crate::{Error, Result};

const TEXT_PREFIX: &str = "ed25519:";
/// The DER before the 32 bytes of a public key and of a private one (RFC 8410).
const PUBLIC_DER_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PRIVATE_DER_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Written `ed25519:` and 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(pub(crate) [u8; 32]);

impl PublicKey {
    pub(crate) fn from_der(der: &[u8]) -> Option<PublicKey> {
        der.strip_prefix(PUBLIC_DER_PREFIX)?.try_into().ok().map(PublicKey)
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<PublicKey> {
        text.trim().strip_prefix(TEXT_PREFIX).and_then(unhex).map(PublicKey).ok_or_else(|| {
            Error::invalid("a key is ed25519: and 64 hexadecimal digits, as `boundlib peer id` prints it")
        })
    }
}

impl TryFrom<String> for PublicKey {
    type Error = Error;

    fn try_from(text: String) -> Result<PublicKey> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> String {
        key.to_string()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{TEXT_PREFIX}{}", hex(&self.0))
    }
}

pub(crate) struct Identity {
    pub public_key: PublicKey,
    key: Arc<CertifiedKey>,
}

impl Identity {
    pub fn from_seed(seed: &[u8; 32]) -> Result<Identity> {
        Identity::from_der(&[PRIVATE_DER_PREFIX, seed].concat().into())
    }

    fn from_der(der: &PrivatePkcs8KeyDer<'_>) -> Result<Identity> {
        let unusable = || Error::invalid("it is not an Ed25519 private key");
        let signer = rustls::crypto::ring::sign::any_eddsa_type(der).map_err(|_| unusable())?;
        let public_der = signer.public_key().ok_or_else(unusable)?.to_vec();
        let public_key = PublicKey::from_der(&public_der).ok_or_else(unusable)?;
        Ok(Identity { public_key, key: Arc::new(CertifiedKey::new(vec![public_der.into()], signer)) })
    }

    pub fn load(path: &Path) -> Result<Identity> {
        let pem = std::fs::read(path).context(format_args!("this host's identity, {}", path.display()))?;
        if path.metadata().is_ok_and(|status| status.mode() & 0o007 != 0) {
            let advice = format!("{}: anyone can read this private key; run chmod 600 on it", path.display());
            return Err(Error::invalid(advice));
        }
        let der =
            PrivatePkcs8KeyDer::from_pem_slice(&pem).map_err(|_| Error::invalid("it is not a key in PEM"));
        der.and_then(|der| Identity::from_der(&der)).map_err(|error| error.about(path.display()))
    }

    pub fn load_or_create(path: &Path) -> Result<Identity> {
        if !path.exists() {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(Error::invalid)?;
            let create = || {
                let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
                file.write_all(key.serialize_pem().as_bytes())?;
                file.as_file().sync_all()?;
                match file.persist_noclobber(path) {
                    Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error),
                    _ => std::fs::File::open(path.parent().unwrap_or(path))?.sync_all(),
                }
            };
            create().context(format_args!("creating {}", path.display()))?;
        }
        Identity::load(path)
    }

    pub fn for_tls(&self) -> Arc<CertifiedKey> {
        self.key.clone()
    }
}
