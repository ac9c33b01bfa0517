//! The caller's side: its library and its commands, against the real daemon and against a plain callee.

mod library;
