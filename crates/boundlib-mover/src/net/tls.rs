//! TLS 1.3 between pinned keys. Both ends present raw public keys (RFC 7250), so there are no
//! certificates to issue or expire, and no session is ever resumed.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::ring::cipher_suite;
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct,
    DistinguishedName, ServerConfig, ServerConnection, SignatureScheme,
};

use super::Wire;
use crate::peers::Identity;
use crate::{Error, ErrorKind, PublicKey, Result};

const RECORD_BYTES: usize = 16 << 10;
/// Many records to a system call, yet within the processor's cache.
const BUFFER_BYTES: usize = 256 << 10;

type Verdict<T> = std::result::Result<T, rustls::Error>;

pub(crate) struct Tls {
    connection: Connection,
    inbox: Vec<u8>,
    unread: std::ops::Range<usize>,
    outbox: Vec<u8>,
}

impl Tls {
    pub fn connect(wire: &Wire, identity: &Identity, server: PublicKey) -> Result<Tls> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(explain)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pins(vec![server])))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity.for_tls())));
        config.resumption = Resumption::disabled();
        // The key names the server, and an address in place of a name sends none.
        let unnamed = ServerName::from(Ipv4Addr::UNSPECIFIED);
        Tls::handshake(ClientConnection::new(Arc::new(config), unnamed).map_err(explain)?.into(), wire)
    }

    /// Returns which of `clients` connected.
    pub fn accept(wire: &Wire, identity: &Identity, clients: Vec<PublicKey>) -> Result<(Tls, PublicKey)> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(explain)?
            .with_client_cert_verifier(Arc::new(Pins(clients)))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity.for_tls())));
        config.send_tls13_tickets = 0;
        let tls = Tls::handshake(ServerConnection::new(Arc::new(config)).map_err(explain)?.into(), wire)?;
        let presented = tls.connection.peer_certificates().and_then(<[_]>::first);
        let key =
            presented.and_then(|key| PublicKey::from_der(key)).ok_or_else(|| Error::denied("no key"))?;
        Ok((tls, key))
    }

    fn handshake(connection: Connection, wire: &Wire) -> Result<Tls> {
        // Buffers stay small until the other end has proved who it is.
        let mut tls = Tls { connection, inbox: vec![0; 4096], unread: 0..0, outbox: Vec::new() };
        while tls.connection.is_handshaking() {
            tls.flush(wire)?;
            tls.feed(wire)?;
        }
        tls.flush(wire)?;
        tls.inbox.resize(BUFFER_BYTES, 0);
        Ok(tls)
    }

    fn feed(&mut self, wire: &Wire) -> Result<()> {
        if self.unread.is_empty() {
            self.unread = 0..wire.read_some(&mut self.inbox)?;
        }
        match self.connection.read_tls(&mut &self.inbox[self.unread.clone()]) {
            Ok(0) => return Err(failed("it was closed")),
            Ok(length) => self.unread.start += length,
            Err(cause) => return Err(failed(cause)),
        }
        if let Err(cause) = self.connection.process_new_packets() {
            // The alert tells the other end why.
            let _ = self.flush(wire);
            return Err(explain(cause));
        }
        Ok(())
    }

    pub fn read_exact(&mut self, wire: &Wire, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.connection.reader().read(buffer) {
                Ok(0) => return Err(failed("it was closed")),
                Ok(length) => buffer = &mut buffer[length..],
                Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => self.feed(wire)?,
                Err(cause) => return Err(failed(cause)),
            }
        }
        Ok(())
    }

    /// Some of the bytes may wait for `flush`.
    pub fn write(&mut self, wire: &Wire, bytes: &[u8]) -> Result<()> {
        // One record at a time, so that rustls's allocation for each is the same cached block.
        for record in bytes.chunks(RECORD_BYTES) {
            if self.outbox.len() >= BUFFER_BYTES {
                self.flush(wire)?;
            }
            self.connection.writer().write_all(record).map_err(failed)?;
            self.collect()?;
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.outbox).map_err(failed)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, wire: &Wire) -> Result<()> {
        self.collect()?;
        let sent = wire.write_all(&self.outbox);
        self.outbox.clear();
        sent
    }
}

#[allow(deprecated, reason = "it warns only that ring has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites =
        vec![cipher_suite::TLS13_AES_128_GCM_SHA256, cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    Arc::new(CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() })
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Link, format_args!("the TLS connection failed: {cause}"))
}

fn explain(cause: rustls::Error) -> Error {
    match cause {
        rustls::Error::InvalidCertificate(_) => Error::denied(
            "the other end's key is not one that this host has pinned; compare `boundlib peer id` there \
             with `boundlib peer list` here",
        ),
        rustls::Error::AlertReceived(AlertDescription::AccessDenied) => {
            Error::denied("the other end doesn't know this host's key; pair the two with `boundlib peer`")
        }
        cause => failed(cause),
    }
}

/// Accepts these keys and no other.
#[derive(Debug)]
struct Pins(Vec<PublicKey>);

impl Pins {
    fn check(&self, presented: &CertificateDer<'_>) -> Verdict<()> {
        match PublicKey::from_der(presented) {
            Some(key) if self.0.contains(&key) => Ok(()),
            _ => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verifies_raw_keys {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    verifies_raw_keys!();
}

impl ClientCertVerifier for Pins {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    verifies_raw_keys!();
}
