//! Cuts a request into clauses, and puts them in the order in which they are to happen.
//!
//! A small model is good at saying which steps one clause asks for, and bad at order, counting and second thoughts.
//! Those are carried by a few dozen English words, so code reads them: `retract` takes out what is withdrawn,
//! `repeat` what is counted, `split` cuts what is left, and `order` sorts it. None of this knows any rig.
//! Throughout, each quantity is one private character, its mark.

mod order;
mod repeat;
mod retract;
mod split;
#[cfg(test)]
mod tests;

pub use self::repeat::{Repeat, Scope};
use super::menu::Menu;
use super::pattern::pattern;
use super::request::{Request, sources};

#[derive(Debug)]
pub struct Outline {
    pub clauses: Vec<Clause>,
    /// The quantities that the request takes back, or that `repeat` has in hand.
    pub set_aside: Vec<usize>,
    pub repeat: Option<Repeat>,
}

#[derive(Clone, Debug)]
pub struct Clause {
    pub text: String,
    pub sentence: usize,
    /// It holds the count of a repeat, or is the last that a leading count covers.
    pub has_count: bool,
    pub ends_repeat: bool,
}

/// The error is a refusal, worded for the caller.
pub fn outline(request: &Request, menu: &Menu) -> Result<Outline, String> {
    let text = retract::apply(&split::mark_items(&request.intent), request)?;
    if order::is_intricate(&text) {
        return Err("its words of order can be read in more than one way; give the steps in their order".into());
    }
    let (text, repeat) = repeat::extract(&text, request, menu)?;
    let clauses = order::sort(split::pieces(&text, request, menu), request);
    // A guess at any of these would put steps in the wrong order, or run one that was taken back.
    let unsettled = pattern!(
        r"\b(preced\w+|(second|next) to last|penultimate|(is|comes?|goes) (the )?(second|third)\b|by the time|previously|alternat\w+|",
        r"from now|hold off|wrong|changed from|instead|no longer|(comes?|goes) (after|before)|follows?|only if|unless|otherwise)\b"
    );
    if let Some(words) = clauses.iter().find_map(|clause| unsettled.find(&clause.text)) {
        return Err(format!(
            "\"{}\" leaves it unclear what is to happen when; give the steps in their order",
            words.as_str()
        ));
    }
    let kept: Vec<_> = clauses.iter().flat_map(|clause| sources(&clause.text)).collect();
    let set_aside = sources(&request.intent).filter(|source| !kept.contains(source)).collect();
    Ok(Outline { clauses, set_aside, repeat })
}
