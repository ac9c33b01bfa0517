//! What can go wrong with the link, in words that name the remedy.

use lapin::ErrorKind;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use rustls::{AlertDescription, CertificateError};

use super::link::PATIENCE;
use crate::hcp::PeerId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", explain(.0))]
    Amqp(lapin::Error),
    #[error("{0}")]
    Files(String),
    #[error("it refused the login of `{0}`; check that the user exists, and its password or its certificate's name")]
    Login(String),
    #[error(
        "the queue {queue} exists with another type or other arguments ({reply}); set `queue_type` to match, or delete \
         the queue once it is empty"
    )]
    OtherQueue { queue: String, reply: String },
    #[error("another daemon is taking commands as `{0}`; stop it, or give this site another `callee`")]
    Rival(PeerId),
    #[error(
        "it still holds this box's earlier connection, and will drop it after two or three heartbeats; if this lasts, \
         look for a clone of this box with the same /etc/machine-id"
    )]
    Ghost,
    #[error("it didn't answer in {} s; check the broker and the network", PATIENCE.as_secs())]
    Silent,
    #[error("it closed the connection; its log says why")]
    Closed,
    #[error("it ended the subscription")]
    Cancelled,
    #[error("the daemon is stopping")]
    Stopping,
}

impl From<lapin::Error> for Error {
    fn from(fault: lapin::Error) -> Self {
        Self::Amqp(fault)
    }
}

impl Error {
    /// Whether it is the settings or permissions that are wrong, so that waiting won't help.
    pub fn is_refusal(&self) -> bool {
        let is_untrusted = |fault: &lapin::Error| match fault.kind() {
            ErrorKind::IOError(fault) => fault.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
            _ => false,
        };
        matches!(self, Self::Files(_) | Self::Login(_) | Self::OtherQueue { .. })
            || matches!(self, Self::Amqp(fault) if is_untrusted(fault))
            || self.refusal(AMQPSoftError::ACCESSREFUSED).is_some()
    }

    /// The broker was reached, and answered with an error code.
    pub fn is_protocol_error(&self) -> bool {
        matches!(self, Self::Amqp(fault) if matches!(fault.kind(), ErrorKind::ProtocolError(_)))
    }

    /// The broker's words, if it refused a request with this code.
    pub(super) fn refusal(&self, code: AMQPSoftError) -> Option<&str> {
        let Self::Amqp(fault) = self else { return None };
        let ErrorKind::ProtocolError(reply) = fault.kind() else { return None };
        (*reply.kind() == AMQPErrorKind::Soft(code)).then(|| reply.get_message().as_str())
    }
}

fn explain(fault: &lapin::Error) -> String {
    match fault.kind() {
        ErrorKind::IOError(fault) => match fault.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(fault) => explain_tls(fault),
            None => format!("{fault}; check that the broker is up, and the URL's scheme, host and port"),
        },
        ErrorKind::MissingHeartbeatError => "its heartbeats stopped; check the broker and the network".into(),
        ErrorKind::ProtocolError(reply) => {
            let remedy = match reply.kind() {
                AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                    "compare its vhost and permissions with `labharness broker definitions`"
                }
                _ => "see the broker's log",
            };
            format!("it said \"{}\"; {remedy}", reply.get_message())
        }
        _ => format!("{fault}; check that the broker is up, and the URL, login and permissions"),
    }
}

fn explain_tls(fault: &rustls::Error) -> String {
    use AlertDescription as Alert;
    use CertificateError::*;
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match fault {
        InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "the broker's certificate has expired; renew it, or correct this box's clock".into()
        }
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "the broker's certificate isn't valid yet; correct this box's clock".into()
        }
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the broker's certificate isn't from a trusted authority; name its authority in `ca_file`".into()
        }
        InvalidCertificate(why) => {
            format!("the broker's certificate can't be used ({why}); check the URL's host, or have it reissued")
        }
        AlertReceived(Alert::CertificateExpired) => {
            "it says that this box's certificate has expired; renew `certificate_file`".into()
        }
        AlertReceived(Alert::CertificateRequired) => {
            "it requires a client certificate; set `certificate_file` and `key_file`".into()
        }
        AlertReceived(
            alert @ (Alert::UnknownCA | Alert::BadCertificate | Alert::CertificateRevoked | Alert::HandshakeFailure),
        ) => format!("it refused this box's TLS handshake ({alert:?}); set a `certificate_file` that it trusts"),
        _ => format!("TLS failed ({fault}); check that the URL's port is the broker's TLS port"),
    }
}
