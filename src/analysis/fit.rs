//! Least-squares fits of a straight line, and of two Lorentzian peaks on one.

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{DMatrix, DVector, Dyn, Owned};

/// The line's offset and slope, then each peak's height, centre and half width.
pub const PARAMETERS: usize = 8;
const LINE_PARAMETERS: usize = 2;
const PEAKS_AT: [usize; 2] = [2, 5];
/// Bounds the evaluations, in multiples of the parameter count. Only a fit to noise gets that far.
const PATIENCE: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Line {
    origin: f64,
    offset: f64,
    slope: f64,
}

impl Line {
    pub fn fit(points: &[[f64; 2]]) -> Self {
        let mean = |axis: usize| points.iter().map(|point| point[axis]).sum::<f64>() / points.len() as f64;
        let (origin, offset) = (mean(0), mean(1));
        let covariance: f64 = points.iter().map(|[x, y]| (x - origin) * (y - offset)).sum();
        let variance: f64 = points.iter().map(|[x, _]| (x - origin).powi(2)).sum();
        Self { origin, offset, slope: covariance / variance }
    }

    pub fn at(&self, x: f64) -> f64 {
        self.offset + self.slope * (x - self.origin)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub height: f64,
    pub centre: f64,
    pub half_width: f64,
}

impl Peak {
    pub fn at(&self, x: f64) -> f64 {
        self.height / (1.0 + ((x - self.centre) / self.half_width).powi(2))
    }

    /// The derivatives of `at` by height, centre and half width.
    fn gradient(&self, x: f64) -> [f64; 3] {
        let distance = (x - self.centre) / self.half_width;
        let shape = 1.0 / (1.0 + distance * distance);
        let by_centre = 2.0 * self.height * shape * shape * distance / self.half_width;
        [shape, by_centre, by_centre * distance]
    }
}

/// Two peaks on a line, and the points that they describe.
pub struct PairFit<'a> {
    points: &'a [[f64; 2]],
    line: Line,
    pub peaks: [Peak; 2],
}

/// How well the points pin a fit down.
pub struct Errors {
    /// Standard errors.
    pub heights: [f64; 2],
    pub spacing: f64,
    /// The most that a disturbance whose squares sum to one can move the spacing.
    pub spacing_sensitivity: f64,
}

impl<'a> PairFit<'a> {
    /// Improves on a first guess. The result is the best found, which the caller must judge.
    pub fn new(points: &'a [[f64; 2]], line: Line, peaks: [Peak; 2]) -> Self {
        let solver = LevenbergMarquardt::new().with_ftol(1e-8).with_xtol(1e-8).with_patience(PATIENCE);
        let (mut fit, _) = solver.minimize(Self { points, line, peaks });
        // The shape is even in the width, so the solver may have crossed zero.
        fit.peaks = fit.peaks.map(|peak| Peak { half_width: peak.half_width.abs(), ..peak });
        fit
    }

    pub fn misses(&self) -> Vec<f64> {
        self.points.iter().map(|&[x, y]| self.line.at(x) + self.peaks[0].at(x) + self.peaks[1].at(x) - y).collect()
    }

    /// Uses the sandwich estimator, since noise such as shot noise is strongest on the peaks themselves.
    /// Gives `None` when the points don't determine every parameter.
    pub fn errors(&self) -> Option<Errors> {
        let jacobian = self.jacobian()?;
        // Row i says how parameter i moves with each point's y.
        let influence = jacobian.tr_mul(&jacobian).cholesky()?.solve(&jacobian.transpose());
        let misses = self.misses();
        let correction = misses.len() as f64 / (misses.len() - PARAMETERS) as f64;
        let error = |row: &[f64]| {
            (correction * row.iter().zip(&misses).map(|(weight, miss)| (weight * miss).powi(2)).sum::<f64>()).sqrt()
        };
        let spacing = influence.row(PEAKS_AT[1] + 1) - influence.row(PEAKS_AT[0] + 1);
        Some(Errors {
            heights: PEAKS_AT.map(|height| error(influence.row(height).into_owned().as_slice())),
            spacing: error(spacing.as_slice()),
            spacing_sensitivity: spacing.norm(),
        })
    }

    /// The probability that the points hold more than a line whose misses have `line_squares` as their
    /// sum of squares, from the Bayesian information criterion with even prior odds.
    pub fn probability_over_line(&self, line_squares: f64) -> f64 {
        let count = self.points.len() as f64;
        let gain = count * (line_squares / sum_of_squares(self.misses())).ln();
        let penalty = (PARAMETERS - LINE_PARAMETERS) as f64 * count.ln();
        1.0 / (1.0 + ((penalty - gain) / 2.0).exp())
    }
}

pub fn sum_of_squares(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum()
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for PairFit<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, values: &DVector<f64>) {
        self.line = Line { offset: values[0], slope: values[1], ..self.line };
        self.peaks = PEAKS_AT.map(|at| Peak { height: values[at], centre: values[at + 1], half_width: values[at + 2] });
    }

    fn params(&self) -> DVector<f64> {
        let peaks = self.peaks.iter().flat_map(|peak| [peak.height, peak.centre, peak.half_width]);
        DVector::from_iterator(PARAMETERS, [self.line.offset, self.line.slope].into_iter().chain(peaks))
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some(self.misses().into())
    }

    fn jacobian(&self) -> Option<DMatrix<f64>> {
        let rows = self.points.iter().flat_map(|&[x, _]| {
            [1.0, x - self.line.origin].into_iter().chain(self.peaks.iter().flat_map(move |peak| peak.gradient(x)))
        });
        Some(DMatrix::from_row_iterator(self.points.len(), PARAMETERS, rows))
    }
}
