//! The `peak_spacing` method: finds two peaks, decides whether to believe them, and classifies the
//! sample by their distance. `docs/analysis.md` derives `confidence`.

use serde_json::{Map, Value, json};

use super::classify::{Class, classify};
use super::fit::{Errors, Line, PairFit, Peak, sum_of_squares};

/// The class of a sample that shows no pair of peaks.
const ABSENT: i64 = 0;
pub const FIELDS: [&str; 4] = ["peak_distance", "peak_distance_error", "peaks", "confidence"];
/// How far the fit reaches beyond the expected positions, in multiples of `within`, to see the baseline.
const MARGIN: f64 = 3.0;
const MIN_POINTS_PER_PEAK: usize = 12;
/// A peak must stand this many standard errors high.
const MIN_SIGNIFICANCE: f64 = 3.0;
/// The first guess averages this many points, so that one noisy point doesn't mislead it.
const SMOOTHING: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("point {0} of the series is not a finite number")]
    NotFinite(usize),
    #[error("the series has {count} points from {low} to {high}, and a peak there needs {MIN_POINTS_PER_PEAK}")]
    TooFewPoints { count: usize, low: f64, high: f64 },
    #[error("the series is a straight line without noise; check that the detector is on and not saturated")]
    Featureless,
    #[error("the series' values are too large to fit")]
    Overflow,
}

pub struct PeakSpacing<'a> {
    /// In ascending order.
    pub near: [f64; 2],
    pub within: f64,
    pub classes: &'a [Class],
    pub tolerance: f64,
    pub class_name: &'a str,
}

impl PeakSpacing<'_> {
    pub fn check(&self) -> Result<(), String> {
        for (name, value) in [("within", self.within), ("tolerance", self.tolerance)] {
            if !(value.is_finite() && value > 0.0) {
                return Err(format!("`{name}` must be a number above 0"));
            }
        }
        let (expected, slack) = (self.near[1] - self.near[0], 2.0 * self.within);
        if !(expected.is_finite() && expected >= slack) {
            return Err("the positions in `near` must be at least twice `within` apart, to tell the peaks apart".into());
        }
        if self.class_name.is_empty() || FIELDS.contains(&self.class_name) {
            return Err(format!("`class_name` must be a name other than {}", FIELDS.join(", ")));
        }
        if self.classes.is_empty() {
            return Err("`classes` must list at least one class".into());
        }
        let (low, high) = (expected - slack, expected + slack);
        for (index, &Class { value, spacing }) in self.classes.iter().enumerate() {
            if value == ABSENT {
                return Err(format!("class {ABSENT} stands for no peaks; give the class another `value`"));
            }
            if !(low..=high).contains(&spacing) {
                return Err(format!(
                    "class {value} can never match: `near` and `within` allow spacings of {low} to {high}"
                ));
            }
            if self.classes[..index].iter().any(|other| other.value == value || other.spacing == spacing) {
                return Err(format!("class {value} repeats the `value` or `spacing` of another"));
            }
        }
        Ok(())
    }

    pub fn run(&self, series: &[[f64; 2]]) -> Result<Map<String, Value>, Error> {
        let points = self.window(series)?;
        let line = Line::fit(&points);
        let guesses = [self.guess(&points, line, self.near[0])?, self.guess(&points, line, self.near[1])?];
        let line_squares = sum_of_squares(points.iter().map(|&[x, y]| y - line.at(x)));
        if !line_squares.is_finite() {
            return Err(Error::Overflow);
        }
        if line_squares <= f64::EPSILON * sum_of_squares(points.iter().map(|point| point[1])) {
            return Err(Error::Featureless);
        }
        let fit = PairFit::new(&points, line, guesses);
        let presence = fit.probability_over_line(line_squares);

        let errors = fit.errors().filter(|errors| presence > 0.5 && self.are_credible(&fit.peaks, errors, &points));
        let found = errors.and_then(|errors| {
            let spacing = fit.peaks[1].centre - fit.peaks[0].centre;
            let misfit = misfit(&fit.misses());
            let variance =
                self.tolerance.powi(2) + errors.spacing.powi(2) + misfit * errors.spacing_sensitivity.powi(2);
            let (class, posterior) = classify(self.classes, spacing, variance.sqrt(), 4.0 * self.within)?;
            let explained = (1.0 - misfit / line_squares).max(0.0);
            Some(self.result(Some([spacing, errors.spacing]), &fit.peaks, class, presence * explained * posterior))
        });
        Ok(found.unwrap_or_else(|| self.result(None, &[], ABSENT, 1.0 - presence)))
    }

    /// The points that the fit uses, in order of x.
    fn window(&self, series: &[[f64; 2]]) -> Result<Vec<[f64; 2]>, Error> {
        if let Some(index) = series.iter().position(|[x, y]| !(x.is_finite() && y.is_finite())) {
            return Err(Error::NotFinite(index + 1));
        }
        let window = self.near[0] - MARGIN * self.within..=self.near[1] + MARGIN * self.within;
        let mut points: Vec<_> = series.iter().copied().filter(|[x, _]| window.contains(x)).collect();
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        Ok(points)
    }

    fn guess(&self, points: &[[f64; 2]], line: Line, near: f64) -> Result<Peak, Error> {
        let (low, high) = (near - self.within, near + self.within);
        let nearby =
            &points[points.partition_point(|point| point[0] < low)..points.partition_point(|point| point[0] <= high)];
        let candidates = nearby.windows(SMOOTHING).map(|run| Peak {
            height: run.iter().map(|&[x, y]| y - line.at(x)).sum::<f64>() / SMOOTHING as f64,
            centre: run[SMOOTHING / 2][0],
            half_width: self.within / 3.0,
        });
        let highest = candidates.max_by(|a, b| a.height.total_cmp(&b.height));
        // A strong neighbour lifts the line above a weak peak, which must still start upright.
        let upright = highest.map(|peak| Peak { height: peak.height.abs(), ..peak });
        upright.filter(|_| nearby.len() >= MIN_POINTS_PER_PEAK).ok_or(Error::TooFewPoints {
            count: nearby.len(),
            low,
            high,
        })
    }

    /// Rules out noise, a peak in the wrong place, a one-point spike and a bend in the baseline.
    fn are_credible(&self, peaks: &[Peak; 2], errors: &Errors, points: &[[f64; 2]]) -> bool {
        peaks.iter().zip(self.near).zip(errors.heights).all(|((peak, near), height_error)| {
            let points_on_top = points.iter().filter(|[x, _]| (x - peak.centre).abs() <= peak.half_width).count();
            peak.height > MIN_SIGNIFICANCE * height_error
                && (peak.centre - near).abs() <= self.within
                && points_on_top >= 2
                && peak.half_width <= MARGIN * self.within
        })
    }

    fn result(&self, distance: Option<[f64; 2]>, peaks: &[Peak], class: i64, confidence: f64) -> Map<String, Value> {
        let peaks = peaks.iter().map(|peak| {
            json!({"position": rounded(peak.centre), "height": rounded(peak.height), "width": rounded(2.0 * peak.half_width)})
        });
        let values = [
            json!(distance.map(|[spacing, _]| rounded(spacing))),
            json!(distance.map(|[_, error]| rounded(error))),
            peaks.collect(),
            // Rounded down, so that rounding never lifts a result over a caller's threshold.
            json!((confidence * 1e4).floor() / 1e4),
        ];
        let mut result: Map<_, _> = FIELDS.map(String::from).into_iter().zip(values).collect();
        result.insert(self.class_name.into(), class.into());
        result
    }
}

/// The part of the misses' sum of squares that noise doesn't account for.
///
/// A wrong shape leaves misses that change slowly, so the steps between neighbours measure the noise
/// alone. The allowance is three standard deviations of that comparison.
fn misfit(misses: &[f64]) -> f64 {
    let noise = sum_of_squares(misses.windows(2).map(|pair| pair[1] - pair[0])) / 2.0;
    let allowance = 1.0 + 3.0 / (misses.len() as f64).sqrt();
    (sum_of_squares(misses.iter().copied()) - allowance * noise).max(0.0)
}

/// To six significant figures.
fn rounded(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Analysis;

    const PARAMETERS: &str = r#"
        method = "peak_spacing"
        near = [40, 60]
        within = 6
        tolerance = 0.4
        class_name = "kind"
        classes = [{ value = 1, spacing = 19 }, { value = 2, spacing = 22 }]
    "#;

    /// Peaks given as centre and height, on a slope, with noise that grows with the signal.
    fn series(peaks: &[(f64, f64)], seed: u64) -> Vec<[f64; 2]> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let points = (0..400).map(|index| {
            let x = 0.25 * f64::from(index);
            let signal = peaks.iter().map(|&(centre, height)| Peak { height, centre, half_width: 2.0 }.at(x));
            let mean = 200.0 + x + signal.sum::<f64>();
            [x, mean + mean.sqrt() * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)]
        });
        points.collect()
    }

    fn run(series: &[[f64; 2]]) -> Result<Value, String> {
        toml::from_str::<Analysis>(PARAMETERS).unwrap().run(series).map(Value::from)
    }

    fn number(peaks: &[(f64, f64)], field: &str) -> f64 {
        run(&series(peaks, 1)).unwrap()[field].as_f64().unwrap()
    }

    #[test]
    fn the_stated_error_matches_the_scatter() {
        let scores = (0..40).map(|seed| {
            let result = run(&series(&[(41.0, 600.0), (60.0, 800.0)], seed)).unwrap();
            assert_eq!(result["kind"], 1);
            assert!(result["confidence"].as_f64().unwrap() > 0.98, "{result}");
            (result["peak_distance"].as_f64().unwrap() - 19.0) / result["peak_distance_error"].as_f64().unwrap()
        });
        let spread = (sum_of_squares(scores) / 40.0).sqrt();
        assert!((0.7..1.3).contains(&spread), "{spread}");
    }

    #[test]
    fn noise_alone_is_confidently_no_peaks() {
        for seed in 0..10 {
            let result = run(&series(&[], seed)).unwrap();
            assert_eq!((&result["kind"], &result["peak_distance"]), (&json!(0), &Value::Null));
            assert!(result["confidence"].as_f64().unwrap() > 0.95, "{result}");
        }
    }

    #[test]
    fn a_lone_or_misplaced_peak_is_no_pair_but_no_sure_absence_either() {
        for peaks in [&[(41.0, 600.0)][..], &[(41.0, 600.0), (69.0, 600.0)]] {
            assert_eq!(number(peaks, "kind"), 0.0);
            assert!(number(peaks, "confidence") < 0.01);
        }
    }

    #[test]
    fn a_peak_that_the_model_lacks_lowers_the_confidence() {
        let peaks = [(41.0, 600.0), (60.0, 800.0), (72.0, 400.0)];
        assert_eq!(number(&peaks, "kind"), 1.0);
        assert!(number(&peaks, "confidence") < 0.9);
    }

    #[test]
    fn order_and_scale_do_not_matter() {
        let peaks = [(39.0, 600.0), (61.0, 800.0)];
        let changed: Vec<_> = series(&peaks, 1).into_iter().rev().map(|[x, y]| [x, y * 1e-12]).collect();
        let distance = run(&changed).unwrap()["peak_distance"].as_f64().unwrap();
        assert!((distance - number(&peaks, "peak_distance")).abs() < 1e-3);
    }

    #[test]
    fn an_unusable_series_is_an_error_and_not_an_answer() {
        let with = |y: fn(f64) -> f64| series(&[], 1).into_iter().map(|[x, old]| [x, y(old)]).collect::<Vec<_>>();
        assert!(run(&[]).unwrap_err().contains("0 points from 34 to 46"));
        assert!(run(&with(|_| f64::NAN)).unwrap_err().contains("point 1"));
        assert!(run(&with(|_| 65_535.0)).unwrap_err().contains("saturated"));
        assert!(run(&with(|y| y * 1e300)).unwrap_err().contains("too large"));
    }

    #[test]
    fn parameters_that_cannot_work_are_refused() {
        for (good, bad, complaint) in [
            ("within = 6", "within = 11", "twice `within`"),
            ("[40, 60]", "[nan, 60]", "`near`"),
            ("0.4", "0", "`tolerance`"),
            ("\"kind\"", "\"confidence\"", "`class_name`"),
            ("value = 2", "value = 0", "no peaks"),
            ("value = 2", "value = 1", "repeats"),
            ("spacing = 22", "spacing = 40", "never match"),
        ] {
            let analysis: Analysis = toml::from_str(&PARAMETERS.replace(good, bad)).unwrap();
            assert!(analysis.check().unwrap_err().contains(complaint), "{bad}");
        }
    }
}
