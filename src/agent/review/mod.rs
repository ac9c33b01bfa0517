//! Checks a draft back against the request. Each error is a refusal, worded for the caller.

mod actions;
mod quantities;

use super::draft::Draft;
use super::menu::Menu;
use super::outline::Outline;
use super::request::Request;

struct Review<'a> {
    draft: &'a Draft<'a>,
    menu: &'a Menu,
    request: &'a Request,
    outline: &'a Outline,
}

pub fn review(draft: &Draft, menu: &Menu, request: &Request, outline: &Outline) -> Result<(), String> {
    let review = Review { draft, menu, request, outline };
    review.skills_match_their_words()?;
    review.no_value_is_missing()?;
    review.no_default_overrides_a_number()?;
    review.no_reading_is_dropped()?;
    review.no_action_is_dropped()?;
    review.no_order_hangs_on_nothing()?;
    review.no_list_is_half_set_aside()?;
    review.no_description_is_acted_on()?;
    review.nothing_is_set_twice_running()?;
    review.no_time_is_vague()?;
    review.no_range_is_split()?;
    review.all_is_accounted_for()
}
