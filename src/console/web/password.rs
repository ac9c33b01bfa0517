//! Passwords, kept as argon2id hashes.

use anyhow::{anyhow, ensure};
use argon2::{Algorithm, Argon2, Block, Params, Version};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

const LENGTH: std::ops::RangeInclusive<usize> = 10..=256;
/// Of the equally strong settings that OWASP recommends, the one with least memory, to fit the daemon's.
const MEMORY_KIB: u32 = 7 << 10;
const PASSES: u32 = 5;
/// glibc gives an allocation of over 32 MiB back to the system when it is freed, and may keep a smaller one for good.
/// Only the part that is used is ever resident.
const RESERVED_KIB: u32 = 33 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Password {
    memory_kib: u32,
    passes: u32,
    salt: String,
    hash: String,
}

impl Password {
    pub fn new(text: &str) -> anyhow::Result<Self> {
        let (least, most) = LENGTH.into_inner();
        ensure!(
            LENGTH.contains(&text.chars().count()),
            "a password needs {least} to {most} characters; a few unrelated words make a good one"
        );
        let mut salt = [0; 16];
        getrandom::fill(&mut salt)?;
        let salted = Self { salt: hex::encode(salt), ..Self::unmatchable() };
        Ok(Self { hash: salted.hash_of(text).map_err(|fault| anyhow!("can't hash the password: {fault}"))?, ..salted })
    }

    /// Takes as long to compare with as any other, so that a refusal doesn't tell which names exist.
    pub(super) fn unmatchable() -> Self {
        Self { memory_kib: MEMORY_KIB, passes: PASSES, salt: "0".repeat(32), hash: String::new() }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.hash_of(text).is_ok_and(|hash| hash.as_bytes().ct_eq(self.hash.as_bytes()).into())
    }

    fn hash_of(&self, text: &str) -> argon2::Result<String> {
        let params = Params::new(self.memory_kib.min(RESERVED_KIB), self.passes, 1, None)?;
        let (mut memory, mut hash) = (Vec::with_capacity(RESERVED_KIB as usize), [0; 32]);
        memory.resize(params.block_count(), Block::default());
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into_with_memory(
            text.as_bytes(),
            self.salt.as_bytes(),
            &mut hash,
            memory,
        )?;
        Ok(hex::encode(hash))
    }
}
