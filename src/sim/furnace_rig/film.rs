//! The MoS2 film: how it grows, and the Raman bands that it then shows.
//!
//! The first layer spreads until it covers the substrate. Further layers need much more heat, which
//! leaves a window for a monolayer. The rates are chosen to give that behaviour; they are not measured.

use fastrand::Rng;

use crate::sim::device::spectrometer::Band;

/// The carrier flow for which the rates are stated. More flow can at most double them.
const NOMINAL_SCCM: f64 = 50.0;
const SPREADING: Arrhenius = Arrhenius { per_min: 0.6, at_c: 700.0, activation_k: 25_000.0 };
const STACKING: Arrhenius = Arrhenius { per_min: 0.0025, at_c: 750.0, activation_k: 52_000.0 };
/// Stacking can't outrun the precursor's arrival, in layers a minute.
const SUPPLY_PER_MIN: f64 = 0.5;

/// The distance between the E and A1g bands, in cm⁻¹, for one to four layers and in bulk.
const SPACINGS: [f64; 4] = [19.0, 21.6, 23.3, 24.2];
const BULK_SPACING: f64 = 25.0;
/// Light reaches about this many layers deep.
const DEPTH_LAYERS: f64 = 4.0;

struct Arrhenius {
    per_min: f64,
    at_c: f64,
    /// The activation energy over the gas constant.
    activation_k: f64,
}

impl Arrhenius {
    fn rate_per_min(&self, temperature_c: f64) -> f64 {
        let inverse_kelvin = |celsius: f64| 1.0 / (celsius + 273.15);
        self.per_min * (self.activation_k * (inverse_kelvin(self.at_c) - inverse_kelvin(temperature_c))).exp()
    }
}

/// What sets the window for a monolayer.
#[derive(Clone, Copy)]
pub struct Precursor {
    /// It begins to evaporate at the first temperature and is plentiful by the second.
    onset_c: [f64; 2],
    /// Further layers grow as if it were this much hotter.
    stacking_lead_c: f64,
}

impl Default for Precursor {
    fn default() -> Self {
        Self { onset_c: [550.0, 600.0], stacking_lead_c: 0.0 }
    }
}

impl Precursor {
    /// One whose window is about 20 °C wide, and begins anywhere from 645 to 785 °C.
    pub fn random(rng: &mut Rng) -> Self {
        let onset_c = 645.0 + 140.0 * rng.f64();
        Self { onset_c: [onset_c, onset_c + 10.0], stacking_lead_c: STACKING.at_c - onset_c }
    }
}

#[derive(Default)]
pub struct Film {
    /// The share of the substrate under the first layer.
    coverage: f64,
    /// The mean number of layers on top of the first.
    stacked: f64,
}

impl Film {
    /// The mean thickness over the whole substrate.
    pub fn layers(&self) -> f64 {
        self.coverage * (1.0 + self.stacked)
    }

    pub fn grow(&mut self, step_s: f64, temperature_c: f64, argon_sccm: f64, precursor: Precursor) {
        let [first_c, plenty_c] = precursor.onset_c;
        let onset = ((temperature_c - first_c) / (plenty_c - first_c)).clamp(0.0, 1.0);
        let vapour = onset * onset * (3.0 - 2.0 * onset);
        let carried = 2.0 * argon_sccm / (argon_sccm + NOMINAL_SCCM);
        let exposure_min = vapour * carried * step_s / 60.0;

        self.coverage += (1.0 - self.coverage) * -(-SPREADING.rate_per_min(temperature_c) * exposure_min).exp_m1();
        let stacking = STACKING.rate_per_min(temperature_c + precursor.stacking_lead_c);
        self.stacked += self.coverage * exposure_min * stacking / (1.0 + stacking / SUPPLY_PER_MIN);
    }

    /// A film between two thicknesses is a patchwork of both, and the laser's spot sees their sum.
    pub fn raman_bands(&self) -> Vec<Band> {
        let (thinner, thicker_share) = (1 + self.stacked as usize, self.stacked.fract());
        let mut bands = Vec::from(bands_of(thinner, self.coverage * (1.0 - thicker_share)));
        bands.extend(bands_of(thinner + 1, self.coverage * thicker_share));
        bands
    }
}

/// The E and A1g bands of a patch. With each layer the first softens and the second stiffens.
fn bands_of(layers: usize, area: f64) -> [Band; 2] {
    let spacing = SPACINGS.get(layers - 1).copied().unwrap_or_else(|| {
        let beyond_table = (layers - SPACINGS.len()) as f64;
        BULK_SPACING - (BULK_SPACING - SPACINGS[3]) * 0.5_f64.powf(beyond_table)
    });
    let widening = spacing - SPACINGS[0];
    let brightness = area * (-(layers as f64) / DEPTH_LAYERS).exp_m1() / (-1.0 / DEPTH_LAYERS).exp_m1();
    [
        Band { centre: 385.0 - 0.4 * widening, half_width: 2.0, height: 600.0 * brightness },
        Band { centre: 404.0 + 0.6 * widening, half_width: 2.5, height: 800.0 * brightness },
    ]
}
