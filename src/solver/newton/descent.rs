//! Newton's iteration for one part of a problem, a pass at a time.

use super::Beginning;
use super::conjugate::Conjugate;
use super::frame::Frame;
use super::pass::{Request, Sums};
use super::quadratic::{Quadratic, dot};
use super::rows::{Ask, Formula, STEP_SIZES, Totals};
use super::working_set;
use crate::error::Result;
use crate::kernel::{Buffer, LANES, Lanes};
use crate::problem::{FLATTEST, Goal, Loss, Part, Problem, Standing};

/// Kinks are first rounded over this share of the typical error.
const FIRST_WIDTH: f64 = 0.4;
/// The width is divided by this whenever the rounding costs more than a step gains: for a loss with a kink, and
/// for one whose slope is continuous, where it costs far less.
const NARROWING: (f64, f64) = (4.0, 16.0);
/// Conjugate gradients stop once their error is this share of their gain, until the step might be the last.
const INEXACTNESS: f64 = 0.01;
const MOST_PRODUCTS: usize = 100;
/// The search ends after this many probes in a row that get no nearer: if its gap is acceptable, and if not.
const IDLE_PROBES: (usize, usize) = (2, 16);

enum Phase {
    Expand,
    Solve(Conjugate),
    Probe { step: Vec<f64>, search: bool },
    Done,
}

pub struct Descent<'a> {
    problem: &'a Problem,
    pub part: &'a Part,
    goal: Goal,
    /// The best variables that have been measured, and how they stand.
    pub best: Vec<f64>,
    pub standing: Standing,
    pub step_size: f64,

    phase: Phase,
    point: Vec<f64>,
    /// The expansion at `point`, the objective there, what rounding costs, and what the step should gain.
    quadratic: Option<Quadratic>,
    value: f64,
    rounding: f64,
    decrement: f64,
    /// Where a step that was taken on trust came from, and the step.
    trusted: Option<(Vec<f64>, Vec<f64>)>,
    width: f64,
    dual: Option<usize>,
    has_pulls: bool,
    /// Whether a probe has shown that whole steps, or the factorization, can't be relied on.
    searches: bool,
    refines: bool,
    /// The working set, where there is one.
    chosen: Vec<u32>,
    idle_probes: usize,
    /// How the best stood when a probe last got nearer.
    milestone: Standing,
}

impl<'a> Descent<'a> {
    pub fn new(problem: &'a Problem, number: usize, frame: &Frame, goal: Goal, beginning: Beginning) -> Self {
        let part @ Part { models, objective, baseline } = &problem.parts[number];
        let point = beginning.weights.map_or_else(
            || frame.baseline(&baseline.intercepts),
            |weights| frame.import(weights, models.clone()),
        );
        let standing = beginning.standings.get(number).map_or(Standing::UNKNOWN, |&standing| standing);
        // Rounding costs about the square of its width, and need be no finer than the gap.
        let nearness =
            if beginning.has_pulls { (standing.gap / baseline.value).sqrt().clamp(0.1, 1.0) } else { 1.0 };
        let rounded = objective.loss.is_rounded();
        let mut descent = Self {
            problem,
            part,
            goal,
            best: point.clone(),
            standing,
            step_size: 1.0,
            phase: if goal.is_met(part, standing) { Phase::Done } else { Phase::Expand },
            point,
            quadratic: None,
            value: f64::MAX,
            rounding: 0.0,
            decrement: 0.0,
            trusted: None,
            width: if rounded { FIRST_WIDTH * baseline.spread * nearness } else { baseline.curvature },
            dual: rounded.then_some(beginning.first_dual + models.start),
            has_pulls: beginning.has_pulls,
            searches: rounded,
            refines: !frame.extent().is_whole,
            chosen: Vec::new(),
            idle_probes: 0,
            milestone: Standing::UNKNOWN,
        };
        descent.choose(frame, &[]);
        descent
    }

    /// Renews the working set for the next expansion, given the loss's latest `gradient`.
    fn choose(&mut self, frame: &Frame, gradient: &[f64]) {
        let (extent, Part { models, objective, .. }) = (frame.extent(), self.part);
        if !extent.is_whole && models.len() == 1 && (objective.l1 > 0.0 || self.problem.positive) {
            let terms: Vec<_> = frame.terms(objective).take(extent.columns).collect();
            self.chosen = working_set::choose(&terms, &self.point, gradient, extent.most).unwrap_or_default();
            self.refines = self.chosen.is_empty();
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    pub fn request(&self) -> Result<Request> {
        let (ask, point, step) = match &self.phase {
            Phase::Expand => (Ask::Expand, &self.point, &[][..]),
            Phase::Solve(solver) => (Ask::Product, &self.point, &solver.direction[..]),
            Phase::Probe { step, search } => (Ask::Probe { search: *search }, &self.point, &step[..]),
            Phase::Done => (Ask::Value, &self.best, &[][..]),
        };
        let (Part { models, objective, baseline }, &Self { width, has_pulls, dual, .. }) = (self.part, self);
        let formula = Formula { ask, loss: objective.loss.clone(), width, cap: baseline.cap, has_pulls };
        Ok(Request {
            formula,
            models: models.clone(),
            point: Buffer::copy_of(point)?,
            step: Buffer::copy_of(step)?,
            dual,
            chosen: if ask == Ask::Expand { self.chosen.clone() } else { Vec::new() },
        })
    }

    pub fn absorb(&mut self, frame: &Frame, sums: Sums) {
        let was_product = matches!(self.phase, Phase::Solve(_));
        self.phase = match std::mem::replace(&mut self.phase, Phase::Done) {
            Phase::Expand => self.expanded(frame, &sums),
            Phase::Solve(solver) => self.multiplied(frame, solver, &sums),
            Phase::Probe { step, search } => self.probed(frame, step, search, &sums),
            Phase::Done => Some(Phase::Done),
        }
        .unwrap_or(Phase::Done);
        if matches!(self.phase, Phase::Expand) {
            self.choose(frame, if was_product { &[] } else { &sums.vector });
        }
    }

    fn wanted(&self) -> f64 {
        self.goal.wanted(self.part, self.standing)
    }

    fn expanded(&mut self, frame: &Frame, sums: &Sums) -> Option<Phase> {
        let standing = self.measure(frame, &self.point, &sums.totals);
        self.record(standing, &self.point.clone());
        if let Some((point, step)) = self.trusted.take().filter(|_| standing.value > self.value) {
            self.point = point;
            return Some(Phase::Probe { step, search: true });
        }
        let baseline = frame.baseline(&self.part.baseline.intercepts);
        if self.quadratic.is_none() && standing.value > self.part.baseline.value && self.point != baseline {
            (self.point, self.has_pulls) = (baseline, false);
            return Some(Phase::Expand);
        }
        (self.value, self.rounding) = (standing.value, sums.totals.slack / self.problem.rows());
        let mut quadratic =
            Quadratic::new(frame, &self.part.objective, sums, self.problem.rows(), &self.chosen)?;
        let step = quadratic.block_step(&self.point, FLATTEST * self.wanted());
        self.quadratic = Some(quadratic);
        if self.refines { Some(Phase::Solve(Conjugate::new(step))) } else { self.propose(frame, step) }
    }

    fn multiplied(&mut self, frame: &Frame, mut solver: Conjugate, sums: &Sums) -> Option<Phase> {
        let product = sums.vector.iter().map(|sum| sum / self.problem.rows()).collect();
        let goes_on =
            solver.absorb(product, self.quadratic.as_ref()?, &self.point, frame.terms(&self.part.objective));
        let wanted = self.wanted();
        let is_exact =
            f64::min(self.ridge_bound(frame, &solver.residual, f64::MAX)?, solver.error / (2.0 * FLATTEST))
                <= wanted / 4.0;
        let is_enough = solver.gain.max(self.rounding) > wanted && solver.error <= INEXACTNESS * solver.gain;
        if goes_on && !is_exact && !is_enough && solver.products < MOST_PRODUCTS {
            return Some(Phase::Solve(solver));
        }
        let [refined, of_blocks] = solver.into_steps(&self.point);
        // Weights that were cut back to zero can spoil the step.
        let gains = self.decrement_of(frame, &refined)? > 0.0;
        self.propose(frame, if gains { refined } else { of_blocks })
    }

    /// Half of what `step` gains to first order.
    fn decrement_of(&self, frame: &Frame, step: &[f64]) -> Option<f64> {
        let terms = frame.terms(&self.part.objective).zip(&self.point).zip(step);
        let changes = terms.map(|((term, &weight), &step)| term.change(weight, step));
        Some(-0.5 * (dot(&self.quadratic.as_ref()?.gradient, step) + changes.sum::<f64>()))
    }

    /// Probes a step, unless the loss is smooth and the step too long to be the last.
    fn propose(&mut self, frame: &Frame, step: Vec<f64>) -> Option<Phase> {
        self.decrement = self.decrement_of(frame, &step).filter(|decrement| decrement.is_finite())?;
        // A step leaves about the square of the share that it gains.
        let may_be_last = self.decrement <= f64::sqrt(self.wanted()) * self.standing.scale(self.part).sqrt();
        if self.searches || may_be_last || matches!(self.part.objective.loss, Loss::SquaredError) {
            return Some(Phase::Probe { step, search: self.searches });
        }
        let next = along(&self.point, &step, 1.0);
        (self.trusted, self.step_size) = (Some((std::mem::replace(&mut self.point, next), step)), 1.0);
        Some(Phase::Expand)
    }

    fn probed(&mut self, frame: &Frame, step: Vec<f64>, searched: bool, sums: &Sums) -> Option<Phase> {
        let (landing, rows, in_range) =
            (along(&self.point, &step, 1.0), self.problem.rows(), sums.totals.out_of_range == 0.0);
        let terms = frame.terms(&self.part.objective);
        let residuals = terms.clone().zip(&landing).zip(&*sums.vector);
        let residual: Vec<f64> =
            residuals.map(|((term, &weight), sum)| term.residual(weight, sum / rows)).collect();
        // The curvature of a row that is out of range says nothing about what is left to gain.
        let remainder = if in_range {
            let unexplored = dot(&self.quadratic.as_ref()?.precondition(terms, &residual), &residual);
            f64::min(self.ridge_bound(frame, &residual, f64::MAX)?, unexplored / (2.0 * FLATTEST))
        } else {
            self.ridge_bound(
                frame,
                &residual,
                sums.totals.capped_loss / rows / self.part.baseline.spread.powi(2),
            )?
        };
        let standing =
            self.measure(frame, &landing, &sums.totals).with_gap(sums.totals.slack / rows + remainder);
        // Only the end of a whole step has exact zeros, so it is preferred to anything lower.
        if self.goal.is_met(self.part, standing.bounded_by(self.standing)) {
            (self.standing, self.best) = (standing.bounded_by(self.standing), landing);
            return None;
        }
        self.record(standing, &landing);
        if self.has_stalled() {
            return None;
        }

        let wanted = self.wanted();
        self.has_pulls = true;
        self.searches |= !in_range || standing.value > self.value;
        self.refines |= self.chosen.is_empty() && in_range && remainder > wanted && self.decrement < wanted;
        if self.dual.is_some() && self.decrement < 2.0 * self.rounding && self.rounding > 0.5 * wanted {
            self.width /= if self.part.objective.loss.is_smooth() { NARROWING.1 } else { NARROWING.0 };
        }
        let size = if searched {
            self.best_size(frame, &step, sums.totals.slopes)
        } else {
            f64::from(standing.value <= self.value)
        };
        if size == 0.0 {
            // Each failure in a row shortens the step by more than the last.
            let shortening = if searched { STEP_SIZES[0].powi(1 << self.idle_probes.min(3)) } else { 1.0 };
            return Some(Phase::Probe {
                step: step.iter().map(|step| step * shortening).collect(),
                search: true,
            });
        }
        (self.point, self.step_size) = (along(&self.point, &step, size), size);
        Some(Phase::Expand)
    }

    /// Where along `step` the objective is least, given the loss's slopes; 0 if before the first of them.
    fn best_size(&self, frame: &Frame, step: &[f64], mut slopes: Lanes) -> f64 {
        slopes = slopes.map(|slope| slope / self.problem.rows());
        for ((term, &weight), &step) in
            frame.terms(&self.part.objective).zip(&self.point).zip(step).filter(|pair| *pair.1 != 0.0)
        {
            slopes
                .iter_mut()
                .zip(STEP_SIZES)
                .for_each(|(slope, size)| *slope += term.slope(weight + size * step, step));
        }
        match slopes.iter().take_while(|&&slope| slope < 0.0).count() {
            0 => 0.0,
            LANES => STEP_SIZES[LANES - 1],
            rising => {
                let share = slopes[rising - 1] / (slopes[rising - 1] - slopes[rising]);
                STEP_SIZES[rising - 1] + (STEP_SIZES[rising] - STEP_SIZES[rising - 1]) * share.max(0.0)
            }
        }
    }

    /// The most that a `residual` in the gradient can be worth, by the ridge alone. The intercept has none, so its
    /// residual is first moved to the weights, against the rows' curvature but no more than `most_curvature`.
    fn ridge_bound(&self, frame: &Frame, residual: &[f64], most_curvature: f64) -> Option<f64> {
        let (extent, diagonal, mut bound) = (frame.extent(), &self.quadratic.as_ref()?.diagonal, 0.0);
        let worth = |residual: f64, curvature: f64| {
            if residual == 0.0 { 0.0 } else { residual * (residual / curvature) / 2.0 }
        };
        for (residual, diagonal) in
            residual.chunks_exact(extent.stride()).zip(diagonal.chunks_exact(extent.stride()))
        {
            let on_intercept = residual[extent.columns];
            let weights = frame
                .terms(&self.part.objective)
                .zip(residual)
                .zip(&frame.offsets)
                .filter(|pair| !pair.0.0.fixed);
            bound += worth(on_intercept, diagonal[extent.columns].min(most_curvature));
            bound += weights
                .map(|((term, residual), offset)| worth(residual - offset * on_intercept, term.ridge))
                .sum::<f64>();
        }
        Some(bound)
    }

    fn measure(&self, frame: &Frame, point: &[f64], totals: &Totals) -> Standing {
        let penalty: f64 =
            frame.terms(&self.part.objective).zip(point).map(|(term, &weight)| term.value(weight)).sum();
        let weights = &point[..frame.extent().columns];
        self.problem.standing(self.part, (totals.loss, totals.capped_loss), penalty, || dot(weights, weights))
    }

    /// Keeps the better of the best variables and these, with the better of their bounds.
    fn record(&mut self, standing: Standing, point: &[f64]) {
        let (new, old) = (standing.bounded_by(self.standing), self.standing.bounded_by(standing));
        self.standing = old;
        if new.gap <= old.gap {
            self.standing = new;
            self.best.copy_from_slice(point);
        }
    }

    fn has_stalled(&mut self) -> bool {
        let Standing { value, gap, .. } = self.milestone;
        if self.standing.gap < 0.9 * gap
            || self.standing.value < value - 0.1 * self.wanted().max(1e-12 * value)
        {
            (self.milestone, self.idle_probes) = (self.standing, 0);
            return false;
        }
        self.idle_probes += 1;
        self.idle_probes
            >= if self.goal.is_acceptable(self.part, self.standing) { IDLE_PROBES.0 } else { IDLE_PROBES.1 }
    }
}

fn along(point: &[f64], step: &[f64], size: f64) -> Vec<f64> {
    point.iter().zip(step).map(|(weight, step)| weight + size * step).collect()
}
