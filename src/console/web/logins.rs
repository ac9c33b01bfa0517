//! Who is logged in. It is kept in memory only, so a restart logs everyone out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use subtle::ConstantTimeEq;

use super::accounts::{Account, Accounts, Name};
use super::fault::{Fault, Outcome};
use super::tasks::Preview;
use super::{Console, lock};
use crate::console::Request;

const MAX_LOGINS_EACH: usize = 16;

pub struct Login {
    pub name: Name,
    /// As it was at the login, which any change to it ends.
    pub account: Account,
    pub cookie: String,
    pub csrf: String,
    pub preview: Mutex<Option<Preview>>,
    since: Instant,
}

pub struct Logins {
    pub lasts: Duration,
    /// Oldest first.
    open: Mutex<Vec<Arc<Login>>>,
}

impl Logins {
    pub fn lasting(lasts: Duration) -> Self {
        Self { lasts, open: Mutex::default() }
    }

    pub fn begin(&self, name: Name, account: Account) -> Result<Arc<Login>, getrandom::Error> {
        let (cookie, csrf, since) = (secret()?, secret()?, Instant::now());
        let login = Arc::new(Login { name, account, cookie, csrf, preview: Mutex::default(), since });
        let mut open = lock(&self.open);
        let own: Vec<_> = (0..open.len()).filter(|index| open[*index].name == login.name).collect();
        if own.len() >= MAX_LOGINS_EACH {
            open.remove(own[0]);
        }
        open.push(login.clone());
        Ok(login)
    }

    pub fn find(&self, cookie: &str) -> Option<Arc<Login>> {
        let mut open = lock(&self.open);
        open.retain(|login| login.since.elapsed() < self.lasts);
        open.iter().find(|login| login.cookie.as_bytes().ct_eq(cookie.as_bytes()).into()).cloned()
    }

    pub fn end(&self, ended: &Arc<Login>) {
        lock(&self.open).retain(|login| !Arc::ptr_eq(login, ended));
    }

    /// Ends those whose account has changed or gone, or can't be read. It reads the file, so it may block.
    pub fn review(&self, accounts: &Accounts) {
        // Taken first, so that a login is never judged by a file older than itself.
        let open = lock(&self.open).clone();
        if !open.is_empty() {
            let roll = accounts.read().unwrap_or_default();
            open.iter().filter(|login| roll.get(&login.name) != Some(&login.account)).for_each(|it| self.end(it));
        }
    }
}

fn secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map(|()| hex::encode(bytes))
}

impl Console {
    /// Blocks. An account that was removed a moment ago can do nothing.
    pub(super) fn ask_as(&self, login: &Login, request: Request) -> Outcome<Value> {
        self.logins.review(&self.accounts);
        self.logins.find(&login.cookie).ok_or_else(Fault::logged_out)?;
        Ok(self.ask(request, &login.name.to_string())?)
    }
}
