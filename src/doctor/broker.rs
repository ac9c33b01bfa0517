//! Logs in to each of the broker's URLs, and tries the rights that the daemon needs.

use futures_util::future::join_all;

use super::{Finding, Patient, quoted, secrets};
use crate::broker::{self, Address, Error, Link};
use crate::hcp::PeerId;
use crate::site::MAIN_FILE;
use crate::site::broker::{Broker, BrokerUrl};

pub fn check(patient: &Patient) -> Vec<Finding> {
    let Some(mut config) = patient.site.config.broker.clone() else {
        return vec![Finding::ok("broker", "none is configured, so tasks come only from this box")];
    };
    let Broker { password_file, ca_file, certificate_file, key_file, .. } = &mut config;
    for name in [password_file, ca_file, certificate_file, key_file].into_iter().flatten() {
        *name = secrets::locate(patient, name);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|it| it.to_string());
    match runtime.and_then(|runtime| Ok((runtime, Address::load(&config, patient.site.files.root())?))) {
        Ok((runtime, address)) => {
            runtime.block_on(join_all(address.urls().iter().map(|url| check_one(patient, &address, url))))
        }
        Err(fault) => vec![Finding::failure("broker", fault, edit(patient))],
    }
}

async fn check_one(patient: &Patient, address: &Address, url: &BrokerUrl) -> Finding {
    let (subject, config, authority) = (format!("{url:?}"), &patient.site.config, &url.0.authority);
    let callers: Vec<_> = config.callers.keys().filter(|caller| **caller != PeerId::local()).collect();
    let lacking = async {
        let link = Link::open(address, url, "doctor").await?;
        let lacking = broker::lacking_rights(&link, &config.callee, &callers, address.queue_type()).await;
        link.close().await;
        lacking
    };
    let import = format!(
        "{} > definitions.json  # then, on the broker: rabbitmqctl import_definitions definitions.json",
        patient.command("broker definitions --no-users")
    );
    match lacking.await {
        Ok(lacking) if lacking.is_empty() => {
            Finding::ok(subject, format!("{} logs in, and may take commands and answer each caller", url.user()))
        }
        Ok(lacking) => Finding::failure(subject, format!("{} may not {}", url.user(), lacking.join(", or ")), import),
        Err(fault @ Error::Login(_)) => Finding::failure(
            subject,
            fault,
            format!("rabbitmqctl change_password {}  # on the broker", quoted(url.user())),
        ),
        Err(fault @ Error::OtherQueue { .. }) => Finding::failure(subject, fault, edit(patient)),
        Err(fault) if fault.is_protocol_error() => Finding::failure(subject, fault, import),
        Err(fault) if url.uses_tls() => {
            let peer = quoted(format!("{}:{}", authority.host, authority.port));
            Finding::failure(subject, fault, format!("openssl s_client -brief -connect {peer} < /dev/null"))
        }
        Err(fault) => {
            Finding::failure(subject, fault, format!("nc -vz {} {}", quoted(&authority.host), authority.port))
        }
    }
}

fn edit(patient: &Patient) -> String {
    format!("${{EDITOR:-nano}} {}", quoted(patient.site.files.root().join(MAIN_FILE)))
}
