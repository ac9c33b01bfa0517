//! Gives a site a past that would take too long to live through.

use std::fmt::Write;
use std::fs;

use base64::prelude::*;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Site;

const ROWS: i64 = 72 * 3600;

impl Site {
    /// The lines of 72 hours of noisy readings with one spike, under the headings of a closed task's samples.
    pub fn days_of_samples(&self, like: &str) -> Vec<String> {
        let real = self.ok(&["artifact", like, "samples.csv"]);
        let (headings, start) = (real.lines().next().unwrap(), Timestamp::now().as_second() - ROWS);
        let mut noise = fastrand::Rng::with_seed(72);
        let row = |second: i64| {
            let mut line = format!("{:.3},{second}.0", Timestamp::from_second(start + second).unwrap());
            for heading in headings.split(',').skip(2) {
                let value = match heading {
                    _ if !heading.contains('(') => (second / 40_000 % 2) as f64,
                    "\"tube.temperature (°C)\"" if second == 123_457 => 999.0,
                    _ => noise.u32(70_000..71_000) as f64 / 100.0,
                };
                write!(line, ",{value}").unwrap();
            }
            line + "\n"
        };
        [format!("{headings}\n")].into_iter().chain((0..ROWS).map(row)).collect()
    }

    /// Restarts the daemon with these lines as an open task's samples, sealed if its own are.
    pub fn replace_samples(&mut self, session: &str, lines: &[String]) {
        let name = format!("{session}/samples.csv");
        let [plain, sealed] = ["", ".sealed"].map(|ending| self.path(&format!("state/sessions/{name}{ending}")));
        super::until("a sample", || (plain.exists() || sealed.exists()).then_some(()));
        self.stop_daemon();
        if sealed.exists() {
            let key = hex::decode(self.read("data.key").trim()).unwrap();
            let cipher = XChaCha20Poly1305::new_from_slice(&key).unwrap();
            let seal = |(number, line): (usize, &String)| {
                let mut nonce = [0; 24];
                nonce[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
                let text = cipher.encrypt(&XNonce::from(nonce), Payload { msg: line.as_bytes(), aad: name.as_bytes() });
                BASE64_STANDARD.encode([&nonce[..], &text.unwrap()].concat()) + "\n"
            };
            fs::write(sealed, lines.iter().enumerate().map(seal).collect::<String>()).unwrap();
        } else {
            fs::write(plain, lines.concat()).unwrap();
        }
        self.start_daemon();
    }

    /// Restarts the daemon with copies of its one closed task, restored from `dump.jsonl`. Their intents are
    /// `wafer <0>` and so on, from the oldest.
    pub fn multiply_closed_task(&mut self, session: &str, copies: i64) {
        let dump = self.path("dump.jsonl");
        self.ok(&["backup", dump.to_str().unwrap()]);
        self.stop_daemon();
        let mut lines: Vec<_> = self.read("dump.jsonl").lines().map(String::from).collect();
        lines.pop();
        let is_own = |line: &&String| ["\"archive/", "\"spine/", "\"due/result/"].iter().any(|key| line.contains(key));
        let own: Vec<_> = lines.iter().filter(is_own).cloned().collect();
        let closed_at = serde_json::from_str::<Value>(&own[0]).unwrap()["value"]["closed_at"].to_string();
        for number in 0..copies {
            let id = uuid::Uuid::new_v4().to_string();
            let at = json!(Timestamp::from_second(number).unwrap()).to_string();
            let copy = own.iter().map(|line| line.replace(session, &id).replace(&closed_at, &at));
            lines.extend(copy.map(|line| line.replace("as in the steps", &format!("wafer <{number}>"))));
        }
        lines.push(json!({"kind": "end", "sha256": hex::encode(Sha256::digest(lines.concat()))}).to_string());
        fs::write(&dump, lines.join("\n")).unwrap();
        self.ok(&["restore", dump.to_str().unwrap()]);
        self.start_daemon();
    }
}
