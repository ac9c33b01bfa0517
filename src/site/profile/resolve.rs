//! Loads a profile: checks its names and bounds, and converts its quantities to their channels' units.

use indexmap::IndexMap;

use super::{Category, Condition, DEFAULT_SEQUENCE, Interlock, Output, Profile, Settings, Tally};
use crate::hcp::Risk;
use crate::site::config::FileNames;
use crate::site::rig::{Channel, Rig};
use crate::site::units::{Time, Unit};
use crate::site::{Error, Files, Place, Relation, Test};

const MAX_DEBOUNCE: Time = Time::seconds(10);
const MAX_STALENESS: Time = Time::seconds(60);
const MAX_WARM_UP: Time = Time::seconds(600);
const MAX_STEP_DEADLINE: Time = Time::seconds(600);

impl Profile {
    pub(in crate::site) fn load(files: &mut Files, names: &FileNames, rig: &Rig) -> Result<Self, Error> {
        let (mut profile, place): (Self, _) = files.parse(&names.profile)?;
        for name in &names.catalogue {
            let (categories, place): (IndexMap<String, Category>, _) = files.parse(name)?;
            for (name, category) in categories {
                place.key(&name).define(&mut profile.catalogue, name, category)?;
            }
        }
        profile.place = place;
        profile.resolve_outputs(rig)?;
        profile.resolve_sequences(rig)?;
        profile.resolve_protections(rig)?;
        profile.check_sensors(rig)?;
        Ok(profile)
    }

    fn resolve_outputs(&mut self, rig: &Rig) -> Result<(), Error> {
        for (name, output) in &mut self.outputs {
            let place = self.place.key("outputs").key(name);
            output.resolve(place.find("channel", &rig.channels, name)?, rig, &place)?;
            if let Some(hazard) = &output.hazard {
                place.key("hazard").find("hazard", &self.hazards, hazard)?;
            }
        }
        for (name, hazard) in &self.hazards {
            let place = self.place.key("hazards").key(name);
            place.identifier(name)?;
            place.key("category").find("hazard category", &self.catalogue, &hazard.category)?;
            place.require(
                self.outputs_of(name).next().is_some(),
                format_args!("no output has `hazard = \"{name}\"`; mark them"),
            )?;
            let is_own = self.switches_of(name).next().is_some();
            place
                .key("cutoff")
                .require(is_own, format_args!("the cut-off must be an output with `hazard = \"{name}\"`"))?;
        }
        Ok(())
    }

    fn resolve_sequences(&mut self, rig: &Rig) -> Result<(), Error> {
        for (name, step) in &mut self.steps {
            let place = self.place.key("steps").key(name);
            settings(&mut step.set, &self.outputs, rig, &place.key("set"))?;
            for (index, means) in step.otherwise.iter_mut().enumerate() {
                settings(means, &self.outputs, rig, &place.key("otherwise").key(index))?;
            }
            tests(&mut step.verify, rig, &place.key("verify"))?;
            at_most(step.within, MAX_STEP_DEADLINE, &place.key("within"))?;
            place.key("within").require(step.within >= Time::millis(100), "give a step at least 100 ms")?;
        }
        let known = |place: Place, steps: &[String]| {
            steps.iter().try_for_each(|step| place.find("step", &self.steps, step).map(drop))
        };
        self.place.key("sequences").find("sequence", &self.sequences, DEFAULT_SEQUENCE)?;
        for (name, sequence) in &self.sequences {
            let place = self.place.key("sequences").key(name);
            known(place.key("steps"), &sequence.steps)?;
            known(place.key("until_at_rest"), &sequence.until_at_rest)?;
            known(place.key("purge"), &sequence.purge)?;
        }
        known(self.place.key("rest").key("then"), &self.rest.then)?;
        tests(&mut self.rest.when, rig, &self.place.key("rest").key("when"))
    }

    fn resolve_protections(&mut self, rig: &Rig) -> Result<(), Error> {
        for (name, interlock) in &mut self.interlocks {
            let place = self.place.key("interlocks").key(name);
            place.identifier(name)?;
            place
                .key("protects")
                .require(!interlock.protects.is_empty(), "name the hazards that it protects against")?;
            for hazard in &interlock.protects {
                place.key("protects").find("hazard", &self.hazards, hazard)?;
            }
            place.key("sequence").find("sequence", &self.sequences, &interlock.sequence)?;
            settings(&mut interlock.proof.with, &self.outputs, rig, &place.key("proof").key("with"))?;
            interlock.resolve(rig, &place)?;
        }
        for (name, permissive) in &mut self.permissives {
            let place = self.place.key("permissives").key(name);
            place.identifier(name)?;
            place.require(!self.interlocks.contains_key(name), "an interlock has this name too; rename one")?;
            place.key("allows").find("hazard", &self.hazards, &permissive.allows)?;
            place.key("sequence").find("sequence", &self.sequences, &permissive.sequence)?;
            place.key("needs").require(!permissive.needs.is_empty(), "say what must hold")?;
            settings(&mut permissive.proof.with, &self.outputs, rig, &place.key("proof").key("with"))?;
            tests(&mut permissive.needs, rig, &place.key("needs"))?;
            at_most(permissive.debounce, MAX_DEBOUNCE, &place.key("debounce"))?;
        }
        Ok(())
    }

    fn check_sensors(&self, rig: &Rig) -> Result<(), Error> {
        at_most(self.stale_after, MAX_STALENESS, &self.place.key("stale_after"))?;
        for (name, entry) in &self.sensors {
            let place = self.place.key("sensors").key(name);
            sensor(name, rig, &place)?;
            at_most(entry.warm_up, MAX_WARM_UP, &place.key("warm_up"))?;
            at_most(entry.stale_after.unwrap_or_default(), MAX_STALENESS, &place.key("stale_after"))?;
        }
        for name in self.channels().filter(|name| rig.channels[*name].spec.can_be_polled()) {
            let instrument = rig.instrument_of(name);
            let remedy = format_args!(
                "{name} would go stale between polls; poll `{}` at least twice in that time",
                instrument.name
            );
            self.place.key("stale_after").require(instrument.poll * 2 <= self.stale_after(name), remedy)?;
        }
        Ok(())
    }
}

impl Output {
    fn resolve(&mut self, channel: &Channel, rig: &Rig, place: &Place) -> Result<(), Error> {
        place.require(
            channel.spec.write.is_some(),
            format_args!("{} can't be written; remove it from the outputs", channel.name),
        )?;
        place.require(
            self.hazard.is_some() != self.risk.is_some(),
            "give the output's `hazard`, or its `risk` if it has none",
        )?;
        place.key("keeps").require(
            !self.keeps || self.hazard.is_none(),
            "an output with a hazard must be shut down; remove `keeps`",
        )?;
        let is_modest = self.risk.is_none_or(|risk| (Risk::R2..=Risk::R3).contains(&risk));
        place.key("risk").require(is_modest, "an output without a hazard is R2 or R3; for more, name its `hazard`")?;
        for (key, level) in [("min", &mut self.min), ("max", &mut self.max), ("off", &mut self.off)] {
            level.iter_mut().try_for_each(|level| place.key(key).check(level.resolve(channel)))?;
        }
        if channel.unit.is_some() {
            let (min, max) = self
                .min
                .as_ref()
                .zip(self.max.as_ref())
                .ok_or_else(|| place.error("give the output's `min` and `max`"))?;
            place.key("max").require(min.value <= max.value, "`max` is below `min`; swap them")?;
            if let Some([low, high]) = channel.spec.range {
                let fits = low <= min.value.min(self.off()) && max.value.max(self.off()) <= high;
                place.require(
                    fits,
                    format_args!("the instrument only takes {} to {}", channel.show(low), channel.show(high)),
                )?;
            }
        } else {
            place.require(self.min.is_none() && self.max.is_none(), "a switch has no `min` or `max`; remove them")?;
        }
        place.require(self.measured_by.is_some() == self.band.is_some(), "`measured_by` and `band` go together")?;
        if let Some((name, band)) = self.measured_by.as_ref().zip(self.band.as_mut()) {
            let same_unit = sensor(name, rig, &place.key("measured_by"))?.unit == channel.unit;
            place.key("measured_by").require(same_unit, format_args!("{name} must be in the output's unit"))?;
            place.key("band").check(band.resolve_difference(channel.unit.as_ref()))?;
        }
        if let Some(Tally { counter, amount, within }) = &mut self.tally {
            let place = place.key("tally");
            place.require(
                !channel.spec.repeatable && channel.spec.can_be_polled(),
                "only an output that can be read, and has `repeatable = false` in its driver, has a tally; remove it",
            )?;
            let unit = &sensor(counter, rig, &place.key("counter"))?.unit;
            let same_unit = place.key("amount").find("channel", &rig.channels, amount)?.unit == *unit;
            place.key("amount").require(same_unit, format_args!("{amount} must be in the counter's unit"))?;
            place.key("within").check(within.resolve_difference(unit.as_ref()))?;
        }
        if let Some(watchdog) = self.watchdog {
            let place = place.key("watchdog");
            place.require(
                channel.spec.pulse.is_some() && self.off() == 0.0,
                "this output's driver has no `pulse` to make a watchdog of",
            )?;
            place.require(
                watchdog >= Time::seconds(1),
                "a watchdog under 1 s would trip on one lost frame; lengthen it",
            )?;
            at_most(watchdog, MAX_STALENESS, &place)?;
        }
        Ok(())
    }
}

impl Interlock {
    fn resolve(&mut self, rig: &Rig, place: &Place) -> Result<(), Error> {
        at_most(self.debounce, MAX_DEBOUNCE, &place.key("debounce"))?;
        tests(&mut self.armed_while, rig, &place.key("while"))?;
        let at = place.key("trips_on");
        let unit_of = |channel: &str| sensor(channel, rig, &at).map(|channel| channel.unit.clone());
        let mut hysteresis_unit = None;
        match &mut self.trips_on {
            Condition::Limit(limit) => {
                test(limit, rig, &at)?;
                hysteresis_unit = unit_of(&limit.channel)?;
            }
            Condition::Rate { channel, above, over } => {
                at.require(!over.0.is_zero(), "`over` must be longer than zero")?;
                at.check(above.resolve_difference(unit_of(channel)?.map(|unit| unit.per(&Unit::second())).as_ref()))?;
            }
            Condition::Disagreement { between: [a, b], above } => {
                at.require(a != b && unit_of(a)? == unit_of(b)?, "name two different channels with the same unit")?;
                hysteresis_unit = unit_of(a)?;
                at.check(above.resolve_difference(hysteresis_unit.as_ref()))?;
            }
            Condition::NoEffect { channel, rises_by, .. } => {
                at.check(rises_by.resolve_difference(unit_of(channel)?.as_ref()))?
            }
            Condition::RunTime(_) => {}
            Condition::Total { channel, above } => {
                let total = above
                    .quantity()
                    .zip(unit_of(channel)?)
                    .and_then(|(total, rate)| total.spread_over_a_second().difference_in(&rate).ok());
                above.value = total.filter(|total| *total > 0.0).ok_or_else(|| {
                    at.error("the channel must be a rate, such as sccm, and the limit its total, such as \"20 L\"")
                })?;
            }
        }
        let needs_arming = matches!(self.trips_on, Condition::NoEffect { .. } | Condition::RunTime(_));
        place.require(!needs_arming || !self.armed_while.is_empty(), "say with `while` when the clock runs")?;
        self.hysteresis
            .iter_mut()
            .try_for_each(|gap| place.key("hysteresis").check(gap.resolve_difference(hysteresis_unit.as_ref())))
    }
}

fn sensor<'a>(name: &str, rig: &'a Rig, place: &Place) -> Result<&'a Channel, Error> {
    let channel = place.find("channel", &rig.channels, name)?;
    place.require(
        channel.spec.can_be_polled(),
        format_args!("{name} can't be watched; name a channel that can be polled"),
    )?;
    Ok(channel)
}

fn test(test: &mut Test, rig: &Rig, place: &Place) -> Result<(), Error> {
    let channel = sensor(&test.channel, rig, place)?;
    place.check(test.level.resolve(channel))?;
    let reachable = channel.range().is_none_or(|[low, high]| match test.relation {
        Relation::Above => test.level.value < high,
        Relation::Below => test.level.value > low,
        Relation::Is => true,
    });
    place.require(
        reachable,
        format_args!("\"{test}\" is beyond what the sensor can read; choose a limit within its range"),
    )
}

fn tests(all: &mut [Test], rig: &Rig, place: &Place) -> Result<(), Error> {
    all.iter_mut().enumerate().try_for_each(|(index, one)| test(one, rig, &place.key(index)))
}

fn settings(all: &mut Settings, outputs: &IndexMap<String, Output>, rig: &Rig, place: &Place) -> Result<(), Error> {
    for (name, level) in all {
        let place = place.key(name);
        place.find("output", outputs, name)?;
        place.check(level.resolve(&rig.channels[name]))?;
        level.value = rig.channels[name].spec.round(level.value);
    }
    Ok(())
}

fn at_most(time: Time, limit: Time, place: &Place) -> Result<(), Error> {
    place.require(time <= limit, format_args!("{time} is too long; the most is {limit}"))
}
