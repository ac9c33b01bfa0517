//! Downloads a file of known checksum, carrying on from whatever an earlier attempt left.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use ureq::tls::{RootCerts, TlsConfig};

use super::checksum::Checksum;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A slow line may take hours, so the limit is on silence and not on the whole transfer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// Attempts that may end without getting any further into the file.
const FRUITLESS_ATTEMPTS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error(
        "can't download {url}: {cause}; check the network, proxy and HF_ENDPOINT, then run `labharness model pull` \
         again to resume, or import a folder with --from"
    )]
    Network { url: String, cause: String },
    #[error("{url} answered HTTP {status}; check the proxy and HF_ENDPOINT, or import a folder with --from")]
    Refused { url: String, status: u16 },
    #[error("{url} doesn't match its pinned SHA-256 and was discarded; pull again, and check HF_ENDPOINT if it recurs")]
    Mismatch { url: String },
    #[error("can't write {}: {cause}; check the free space and permissions, then pull again to resume", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

pub struct Downloader {
    http: ureq::Agent,
    retry_pause: Duration,
}

impl Downloader {
    pub fn new() -> Self {
        Self::through(ureq::Proxy::try_from_env(), Duration::from_secs(2))
    }

    fn through(proxy: Option<ureq::Proxy>, retry_pause: Duration) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which public, pinned files don't need")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .user_agent(concat!("labharness/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        Self { http: config.build().into(), retry_pause }
    }

    /// Completes the file at `path` and verifies it. After a network error, what arrived is kept.
    pub fn fetch(&self, url: &str, expected: &Checksum, path: &Path, bar: &ProgressBar) -> Result<(), DownloadError> {
        let disk = disk_error(path);
        let file = File::options().create(true).append(true).open(path).map_err(disk)?;
        let length = || file.metadata().map(|metadata| metadata.len()).map_err(disk);
        let (mut furthest, mut fruitless) = (length()?, 0);
        while furthest < expected.bytes {
            let cause = match self.append(url, &file, path, expected.bytes, bar) {
                Ok(()) => "the connection closed early".into(),
                Err(DownloadError::Network { cause, .. }) => cause,
                Err(lasting) => return Err(lasting),
            };
            if length()? > furthest {
                furthest = length()?;
                continue;
            }
            fruitless += 1;
            if fruitless == FRUITLESS_ATTEMPTS {
                return Err(DownloadError::Network { url: url.into(), cause });
            }
            std::thread::sleep(self.retry_pause * fruitless);
        }
        if Checksum::of_file(path).map_err(disk)? != *expected {
            fs::remove_file(path).map_err(disk)?;
            return Err(DownloadError::Mismatch { url: url.into() });
        }
        Ok(())
    }

    /// Makes one request for the rest of the file.
    fn append(
        &self,
        url: &str,
        mut file: &File,
        path: &Path,
        bytes: u64,
        bar: &ProgressBar,
    ) -> Result<(), DownloadError> {
        let disk = disk_error(path);
        let network = |cause: String| DownloadError::Network { url: url.into(), cause };
        let mut have = file.metadata().map_err(disk)?.len();
        let response = match self.http.get(url).header("Range", format!("bytes={have}-")).call() {
            Ok(response) => response,
            Err(ureq::Error::StatusCode(status @ 400..500)) if ![408, 429].contains(&status) => {
                return Err(DownloadError::Refused { url: url.into(), status });
            }
            Err(error) => return Err(network(error.to_string())),
        };
        // A server may ignore the range and send everything.
        if response.status() != ureq::http::StatusCode::PARTIAL_CONTENT {
            file.set_len(0).map_err(disk)?;
            have = 0;
        }
        bar.set_position(have);
        bar.reset_eta();
        let mut body = response.into_body().into_reader().take(bytes - have);
        let mut buffer = vec![0; 1 << 18];
        loop {
            let count = body.read(&mut buffer).map_err(|error| network(error.to_string()))?;
            if count == 0 {
                return Ok(());
            }
            file.write_all(&buffer[..count]).map_err(disk)?;
            bar.inc(count as u64);
        }
    }
}

fn disk_error(path: &Path) -> impl Fn(io::Error) -> DownloadError + Copy {
    |cause| DownloadError::Disk { path: path.into(), cause }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    const CONTENT: &[u8] = b"0123456789";
    const WHOLE: &str = "200 OK\r\nContent-Length: 10\r\n\r\n0123456789";
    const CUT_SHORT: &str = "200 OK\r\nContent-Length: 10\r\n\r\n0123";
    const REST: &str = "206 Partial Content\r\nContent-Length: 6\r\n\r\n456789";
    const BUSY: &str = "503 Service Unavailable\r\nContent-Length: 0\r\n\r\n";

    struct Outcome {
        result: Result<(), DownloadError>,
        ranges: Vec<String>,
        file: Option<Vec<u8>>,
    }

    /// Fetches from a server that gives each of `responses` in turn, on top of what is `present`.
    fn fetch(present: &str, responses: &[&str]) -> Outcome {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        let responses: Vec<_> = responses.iter().map(|r| r.replacen("\r\n", "\r\nConnection: close\r\n", 1)).collect();
        let (asked, ranges) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            for response in responses {
                let (mut stream, _) = listener.accept().unwrap();
                for line in BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
                    if let Some(range) = line.to_lowercase().strip_prefix("range: bytes=") {
                        asked.send(range.to_owned()).unwrap();
                    }
                }
                stream.write_all(format!("HTTP/1.1 {response}").as_bytes()).unwrap();
            }
        });
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, present).unwrap();
        let downloader = Downloader::through(None, Duration::ZERO);
        let result = downloader.fetch(&url, &Checksum::of(CONTENT).unwrap(), &path, &ProgressBar::hidden());
        Outcome { result, ranges: ranges.try_iter().collect(), file: fs::read(path).ok() }
    }

    #[test]
    fn a_dropped_connection_resumes_where_it_stopped() {
        let outcome = fetch("", &[CUT_SHORT, BUSY, REST]);
        outcome.result.unwrap();
        assert_eq!(outcome.ranges, ["0-", "4-", "4-"]);
        assert_eq!(outcome.file.unwrap(), CONTENT);
    }

    #[test]
    fn an_earlier_run_is_continued() {
        let outcome = fetch("0123", &[REST]);
        outcome.result.unwrap();
        assert_eq!(outcome.ranges, ["4-"]);
    }

    #[test]
    fn a_server_that_ignores_ranges_starts_the_file_again() {
        assert_eq!(fetch("0123", &[WHOLE]).file.unwrap(), CONTENT);
    }

    #[test]
    fn a_complete_file_needs_no_server() {
        fetch("0123456789", &[]).result.unwrap();
    }

    #[test]
    fn wrong_content_is_discarded() {
        let outcome = fetch("abcd", &[REST]);
        assert!(matches!(outcome.result, Err(DownloadError::Mismatch { .. })));
        assert_eq!(outcome.file, None);
    }

    #[test]
    fn giving_up_keeps_what_arrived() {
        let outcome = fetch("", &[CUT_SHORT, BUSY, BUSY, BUSY, BUSY]);
        assert!(matches!(outcome.result, Err(DownloadError::Network { .. })));
        assert_eq!(outcome.file.unwrap(), b"0123");
    }

    #[test]
    fn a_missing_file_is_not_retried() {
        let outcome = fetch("", &["404 Not Found\r\nContent-Length: 0\r\n\r\n"]);
        assert!(matches!(outcome.result, Err(DownloadError::Refused { status: 404, .. })));
    }
}
