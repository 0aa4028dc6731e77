//! Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013) inside a proximal point method.
//!
//! Each row has a dual variable, its pull, which an implicit step replaces at each visit. A sweep over the rows
//! works on the objective plus `Σ k·(w − c)²/2n`, whose proximal centre `c` is where the last sweep ended:
//!
//! ```text
//! w = shrink(z, n·α₁) / (k + n·α₂)        z = Σ a·x + k·c        k = max(ρ·m − n·α₂, 0)
//! ```
//!
//! `m` is the column's second moment, so `k` only tops up the columns that the ridge doesn't hold. Once the
//! weights stop moving the extra term pulls no more, and they are the objective's optimum.
//!
//! The duality gap has two parts: the rows' slack, which falls faster the larger `ρ` is, and the residual
//! `k·(w − c)`, which falls faster the smaller it is. After each epoch `ρ` moves to even them out.

use super::implicit::{FLOOR, Metric, effective_columns, resistance};
use super::one_vs_all::{Bank, OneVsAll};
use super::step::{Iterate, Models, Move, Outcome, Panel, Scratch, Step, Turn, Visit};
use super::{Epoch, Progress, Report, Solver};
use crate::data::{Chunk, Generator, Pass, shuffle};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Lanes, Plane, Real, Shape, Span, scalars, state, with_kernel};
use crate::model::Weights;
use crate::problem::{FLATTEST, Loss, Part, Problem};

/// `ρ` starts at this share of the geometric mean of its two extremes: the largest steps that the rows allow,
/// and steps so small that an epoch makes one.
const FIRST_STIFFNESS: f64 = 0.3;
/// It then changes by this root of the ratio of the gap's parts, and by no more than these factors.
const BALANCING_POWER: f64 = 0.25;
const LEAST_AND_MOST_CHANGE: (f64, f64) = (0.125, 2.0);
/// The intercept's share of `ρ`. It has no ridge to help it along, and rare classes need it to move far.
const INTERCEPT_STIFFNESS: f64 = 0.1;
/// With a kink, most rows soon keep their pulls. The others are swept again, at most this often in an epoch.
const MOST_EXTRA_SWEEPS: usize = 8;
/// A slope that changes by less has only been rounded.
const LEAST_MOVE: f64 = 1e-9;

pub struct DualAscent<'a> {
    problem: &'a Problem,
    models: OneVsAll<DualStep<'a>>,
    /// Each model's, as of its last epoch.
    progress: Vec<Progress>,
}

pub struct DualStep<'a> {
    problem: &'a Problem,
    part: &'a Part,
    metric: Metric,
    /// `ρ`, and what it will be in the next epoch.
    stiffness: f64,
    next_stiffness: f64,
    /// `k`, and the columns that have one.
    springs: Plane,
    sprung: Vec<u32>,
    /// `Σ mean² / n·α₂` over the others: how the intercept's residual counts through them.
    leverage: f64,
}

pub struct Planes {
    z: Plane,
    /// `k·c`.
    centres: Plane,
    /// The rows whose pulls have changed, under a loss with a kink.
    moved: Vec<u32>,
}

// A fit is never saved or undone.
state!(DualStep<'_> {});
state!(Planes {});

scalars! {
    pub struct Scalars<T> {
        intercept: T,
        intercept_centre: T,
        /// The sum of the rows' slacks, as each was visited.
        slack: T,
    }
}

impl Step for DualStep<'_> {
    type Planes = Planes;
    type Scalars = Scalars;

    const ADDS_ROWS: bool = true;
    const IMPLICIT: bool = true;
    const READS_SCALED: bool = true;
    const KEEPS_DUALS: bool = true;

    #[inline(always)]
    fn learn<K: Kernel>(
        &self,
        kernel: K,
        planes: &mut Planes,
        model: &mut Scalars<K::Lanes>,
        turn: Turn,
        outcome: Outcome<K::Lanes>,
    ) -> Move<K::Lanes> {
        let Outcome { y, weight, score, loss, pull: old, .. } = outcome;
        let pull = self.metric.pull(kernel, &planes.z, turn, outcome);
        let add = pull - old;
        model.intercept = add.mul_add(self.metric.intercept_rate, model.intercept);
        model.slack =
            weight.mul_add(turn.loss.slack(y, score, loss, turn.loss.dual(y, weight, old)), model.slack);
        if !turn.loss.is_smooth() && (add.abs() - weight * LEAST_MOVE).max(0.0).nonzero() != 0 {
            planes.moved.push(turn.id());
        }
        Move { add, pull, ..Move::none(add) }
    }

    #[inline(always)]
    fn product<K: Kernel>(&self, kernel: K, (planes, _): Models<Self, K>, turn: Turn, live: u8) -> K::Lanes {
        self.metric.product(kernel, &planes.z, turn, live)
    }

    #[inline(always)]
    fn weight<K: Kernel>(
        &self,
        _: K,
        (planes, _): Models<Self, K>,
        _: Iterate,
    ) -> impl Fn(K::At) -> K::Value {
        #[inline(always)]
        move |at| self.metric.weight(at, &planes.z)
    }

    #[inline(always)]
    fn intercept<R: Real>(model: &Scalars<R>, _: Iterate) -> R {
        model.intercept
    }

    #[inline(always)]
    fn cost<K: Kernel>(&self, at: K::At, weight: K::Value) -> K::Value {
        let centre = if self.problem.ridge_centres.is_empty() {
            weight.splat(0.0)
        } else {
            at.column(&self.problem.ridge_centres)
        };
        self.metric.cost(at, weight - centre, &self.part.objective)
    }

    #[inline(always)]
    fn loss(&self) -> &Loss {
        &self.part.objective.loss
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        !self.metric.has_dead_zone
    }

    #[inline(always)]
    fn leading(planes: &Planes) -> &[f64] {
        &planes.z
    }

    #[inline(always)]
    fn sums<'a>(&self, planes: &'a mut Planes) -> (&'a mut [f64], Option<&'a mut [f64]>) {
        (&mut planes.z, None)
    }

    fn prepare(&self, _: &mut [Panel<Self>], visit: &Visit, scratch: &mut Scratch) -> Result<bool> {
        self.metric.scale_rows(visit, scratch).map(|()| self.is_plain())
    }
}

impl<'a> DualStep<'a> {
    fn new(problem: &'a Problem, part: &'a Part) -> Result<Self> {
        let (statistics, objective, rows) = (&*problem.statistics, &part.objective, problem.rows());
        let mut metric = Metric::new(statistics.width(), objective, problem.positive)?;
        statistics.span().columns().for_each(|column| metric.units[column] = problem.units[column]);
        metric.threshold = rows * objective.l1;
        // The fewer columns the ridge leaves to the springs, the looser those can be, which leaves fewer still.
        let mut stiffness = part.baseline.curvature * rows;
        for _ in 0..3 {
            let held = effective_columns(statistics, objective, &problem.units, stiffness / rows);
            stiffness = FIRST_STIFFNESS * part.baseline.curvature * (held.min(rows) * rows).sqrt();
        }
        let springs = Plane::by_column(statistics.width())?;
        let mut step = Self {
            problem,
            part,
            metric,
            stiffness,
            next_stiffness: stiffness,
            springs,
            sprung: Vec::new(),
            leverage: 0.0,
        };
        step.set_stiffness();
        Ok(step)
    }

    /// `n·α₂`.
    fn ridge(&self, column: usize) -> f64 {
        self.problem.rows() * self.part.objective.l2 * self.problem.units[column].powi(2)
    }

    fn spring(&self, stiffness: f64, column: usize) -> f64 {
        let wanted = stiffness * resistance(&self.problem.statistics, &self.part.objective, column);
        (wanted.clamp(FLOOR, FLOOR.recip()) - self.ridge(column)).max(0.0)
    }

    fn set_stiffness(&mut self) {
        let statistics = &*self.problem.statistics;
        (self.stiffness, self.leverage) = (self.next_stiffness, 0.0);
        self.sprung.clear();
        for column in statistics.span().columns() {
            let (spring, ridge) = (self.spring(self.stiffness, column), self.ridge(column));
            (self.springs[column], self.metric.rates[column]) = (spring, (spring + ridge).recip());
            if spring > 0.0 {
                self.sprung.push(column as u32);
            } else {
                self.leverage += statistics.offset(column).powi(2) / ridge;
            }
        }
        self.metric.intercept_rate = f64::from(self.problem.fit_intercept)
            / (self.stiffness * statistics.mean_weight() * INTERCEPT_STIFFNESS).max(FLOOR);
    }

    /// The columns that have a spring, or all where that is as quick.
    fn span(&self) -> Span<'_> {
        let all = self.problem.statistics.span();
        if all.is_sparse() { Span::listed(all.width, &self.sprung) } else { all }
    }

    fn panel(&self, grid: Grid, start: Option<&Weights>) -> Result<Panel<Self>> {
        let (problem, mut planes) = (
            self.problem,
            Planes { z: Plane::zeros(grid)?, centres: Plane::zeros(grid)?, moved: Vec::new() },
        );
        let given = start.map(|weights| weights.panel(grid.first));
        for column in
            problem.statistics.span().columns().filter(|_| given.is_some() || problem.is_one_class())
        {
            for lane in 0..grid.models {
                let (cell, of_ridge) = (grid.cell(lane, column), problem.ridge_centre(column));
                planes.centres[cell] =
                    self.springs[column] * given.map_or(of_ridge, |given| given.get(lane, column));
                planes.z[cell] = planes.centres[cell] + self.ridge(column) * of_ridge;
            }
        }
        let intercept = problem
            .first_intercepts(grid, given.map(|given| given.scores_at(problem.statistics.centres(), 1.0)));
        Ok(Panel::new(grid, planes, Scalars { intercept, intercept_centre: intercept, ..Scalars::default() }))
    }
}

impl Bank<DualStep<'_>> {
    /// Moves the proximal centres to the weights, and puts the next stiffness in force.
    fn move_centres(&mut self) {
        let Self { step, panels } = self;
        let (all, changes) = (step.problem.statistics.span(), step.next_stiffness != step.stiffness);
        let is_sprung = |&column: &usize| step.spring(step.stiffness.max(step.next_stiffness), column) > 0.0;
        let growing = (all.is_sparse() && step.next_stiffness > step.stiffness)
            .then(|| all.columns().filter(is_sprung).map(|column| column as u32).collect::<Vec<_>>());
        let span = growing.as_ref().map_or(step.span(), |columns| Span::listed(all.width, columns));
        let springs = span.tabulate(|column| {
            if changes { step.spring(step.next_stiffness, column) } else { step.springs[column] }
        });
        for Panel { grid, planes: Planes { z, centres, .. }, scalars, .. } in panels {
            with_kernel!(model: grid.layout, span.is_sparse(), kernel => kernel.update(span, grid.mask(), #[inline(always)] |at| {
                let centre = step.metric.weight(at, z) * at.entry(&springs);
                let of_rows = at.cell(z) - at.cell(centres);
                at.set(z, of_rows + centre);
                at.set(centres, centre);
            }));
            for (intercept, centre) in scalars.intercept.iter_mut().zip(&mut scalars.intercept_centre) {
                let moved = *intercept - std::mem::replace(centre, *intercept);
                *intercept += moved * (step.stiffness / step.next_stiffness);
            }
        }
        if changes {
            step.set_stiffness();
        }
    }

    /// Adds the two parts of the gap to each model's progress, and chooses the next stiffness.
    fn judge(&mut self, models: &mut [Progress]) {
        let Self { step, panels } = self;
        let (statistics, baseline, rows, span) =
            (&*step.problem.statistics, &step.part.baseline, step.problem.rows(), step.span());
        let (offsets, springs) = (span.tabulate(|column| statistics.offset(column)), &*step.springs);
        // The ridge alone gives a bound. A column that it doesn't hold gives none, so the guess counts on the rows too.
        let of_rows = |column: usize| FLATTEST * rows * baseline.curvature * statistics.moment(column);
        let [strictly, loosely] = [0.0, 1.0].map(|trust| {
            span.tabulate(|column| {
                f64::from(springs[column] > 0.0) / (step.ridge(column) + trust * of_rows(column)).max(FLOOR)
            })
        });
        let (mut models, mut slacks, mut residuals) = (models.iter_mut(), 0.0, 0.0);
        for Panel { grid, planes, scalars, .. } in panels {
            let on_intercept: Lanes = std::array::from_fn(|lane| {
                (scalars.intercept[lane] - scalars.intercept_centre[lane])
                    / step.metric.intercept_rate.max(FLOOR)
            });
            let [strict, loose] = [&strictly, &loosely].map(|inverses| with_kernel!(model: grid.layout, span.is_sparse(), kernel => {
                let on_intercept = kernel.load(&on_intercept);
                kernel.total(span, grid.mask(), #[inline(always)] |at, sum| {
                    let pull = step.metric.weight(at, &planes.z) * at.column(springs) - at.cell(&planes.centres);
                    let pull = pull - at.model(on_intercept) * at.entry(&offsets);
                    (pull * at.entry(inverses)).mul_add(pull, sum)
                })
            }));
            for (lane, model) in (0..grid.models).zip(&mut models) {
                // Few rows curve the loss once it is small.
                let curvature = f64::min(
                    baseline.curvature * statistics.mean_weight(),
                    model.loss / baseline.spread.powi(2),
                );
                let shared =
                    on_intercept[lane].powi(2) * (step.leverage + (rows * curvature).max(FLOOR).recip());
                let residual = (loose[lane] + shared) / (2.0 * rows);
                model.dual_residual = (strict[lane] + shared) / (2.0 * rows);
                // The models that are furthest from done have the most say.
                let size =
                    (model.loss + model.penalty).max(step.problem.part_of(grid.first + lane).baseline.floor);
                let say = (model.guess + residual) / size / size;
                (slacks, residuals) = (slacks + say * model.guess, residuals + say * residual);
                model.guess += residual;
            }
        }
        let (least, most) = LEAST_AND_MOST_CHANGE;
        let change =
            f64::powf((slacks + f64::EPSILON.powi(2)) / (residuals + f64::EPSILON.powi(2)), BALANCING_POWER);
        if change.is_finite() {
            step.next_stiffness = f64::clamp(step.stiffness * change.clamp(least, most), 1e-100, 1e100);
        }
    }
}

impl<'a> DualAscent<'a> {
    pub fn new(shape: Shape, problem: &'a Problem, start: Option<&Weights>) -> Result<Self> {
        // Each panel finds its own stiffness and goes at its own pace, unless softmax couples them.
        let shared = matches!(problem.parts[0].objective.loss, Loss::Softmax);
        let bank = |model| DualStep::new(problem, problem.part_of(model));
        let models = OneVsAll::in_banks(shape, shared, bank, |step, grid| step.panel(grid, start))?;
        Ok(Self { problem, models, progress: vec![Progress::new(0.0, 0.0); shape.models] })
    }

    /// Sweeps again over the rows of a whole chunk whose pulls have changed, for about as long as over all.
    fn sweep_again(
        &mut self,
        chunk: Chunk,
        mut generator: Option<&mut Generator>,
        pass: &mut Pass,
    ) -> Result<()> {
        let Chunk { examples, rows, duals } = chunk;
        let seen: Vec<_> = self.models.panels().map(|panel| (panel.losses, panel.scalars.slack)).collect();
        let mut lists: Vec<_> =
            self.models.panels_mut().map(|(_, panel)| std::mem::take(&mut panel.planes.moved)).collect();
        let mut quietly = Pass { threads: pass.threads, progress: &mut |_| (pass.progress)(0) };
        let mut budgets = vec![rows.len(); lists.len()];
        for _ in 0..MOST_EXTRA_SWEEPS {
            for ((bank, list), budget) in self.models.banks.iter_mut().zip(&mut lists).zip(&mut budgets) {
                if list.len() > (rows.len() / 2).min(*budget) {
                    list.clear();
                }
                if !list.is_empty() {
                    *budget -= list.len();
                    generator.iter_mut().for_each(|generator| shuffle(generator, list));
                    bank.move_centres();
                }
            }
            let (chunk, centres) = (Chunk { examples, rows, duals }, self.problem.statistics.centres());
            self.models.train_apart(
                chunk,
                &Vec::from_iter(lists.iter().map(Vec::as_slice)),
                centres,
                &mut quietly,
            )?;
        }
        for ((_, panel), seen) in self.models.panels_mut().zip(seen) {
            (panel.losses, panel.scalars.slack) = seen;
        }
        Ok(())
    }
}

impl Solver for DualAscent<'_> {
    fn epoch(&mut self, epoch: &mut Epoch) -> Result<Report> {
        let (statistics, all_rows) = (&*self.problem.statistics, epoch.source.rows());
        let mut generator = epoch.shuffle.then(|| epoch.generator.clone());
        generator.iter_mut().for_each(Generator::jump);
        self.models.banks.iter_mut().filter(|bank| bank.is_live()).for_each(Bank::move_centres);
        epoch.each_chunk(|Chunk { examples, rows, duals }, pass| {
            self.models.train(Chunk { examples, rows, duals }, statistics.centres(), 0, true, pass)?;
            if rows.len() == all_rows && !self.problem.parts[0].objective.loss.is_smooth() {
                self.sweep_again(Chunk { examples, rows, duals }, generator.as_mut(), pass)?;
            }
            self.models.panels_mut().for_each(|(_, panel)| panel.planes.moved.clear());
            Ok(())
        })?;
        for bank in self.models.banks.iter_mut().filter(|bank| bank.is_live()) {
            let mut models = bank.take_progress(all_rows, statistics.span());
            let slacks = bank.panels.iter_mut().flat_map(|panel| {
                std::mem::take(&mut panel.scalars.slack).into_iter().take(panel.grid.models)
            });
            models.iter_mut().zip(slacks).for_each(|(model, slack)| model.guess = slack / all_rows as f64);
            bank.judge(&mut models);
            self.progress[bank.first_model()..][..models.len()].copy_from_slice(&models);
        }
        let step_size = self.models.banks.iter().map(|bank| bank.step.stiffness.recip()).fold(0.0, f64::max);
        Ok(Report { models: self.progress.clone(), step_size })
    }

    fn rest(&mut self, models: &[bool]) {
        for (_, panel) in self.models.panels_mut() {
            let rests = models[panel.grid.first..][..panel.grid.models].iter().all(|&rests| rests);
            panel.live[..panel.grid.models].fill(f64::from(!rests));
        }
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        let statistics = &self.problem.statistics;
        self.models.export(statistics.span(), only, statistics.centres(), target);
    }
}
