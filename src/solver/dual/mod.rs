//! Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013) inside a proximal point method.
//!
//! Each row has a dual variable, its pull, which an implicit step replaces at each visit. A sweep over the rows
//! works on the objective plus `Σ k·(w − c)²/2n`, whose proximal centre `c` is where the last sweep ended:
//!
//! ```text
//! w = shrink(z, n·α₁) / (k + n·α₂)        z = Σ a·x + k·c        k = max(ρ·g·m − n·α₂, 0)
//! ```
//!
//! `m` is the column's second moment, so `k` only tops up the columns that the ridge doesn't hold. Once the
//! weights stop moving the extra term pulls no more, and they are the objective's optimum.
//!
//! The duality gap has two parts: the rows' slack, which falls faster the larger `ρ` is, and the residual
//! `k·(w − c)`, which falls faster the smaller it is. After each epoch `ρ` moves to even them out. A column's
//! moment can mislead, as when it comes from rows that no longer pull, so each also has a factor `g`, which falls
//! while the column has far more than its share of the residual.

mod residual;
mod screen;
mod springs;
mod step;

use std::mem::{swap, take};
use std::slice::from_mut;

use step::DualStep;

use super::one_vs_all::{Bank, Desk, Job, OneVsAll};
use super::{Epoch, Need, Progress, Report, Solver};
use crate::data::{Chunk, Generator, Pass, Rows, shuffle};
use crate::error::Result;
use crate::kernel::{Layout, Shape, Span};
use crate::model::Weights;
use crate::problem::{Loss, Problem};

/// With a kink, most rows soon keep their pulls. The others are swept again, at most this often in an epoch.
const MOST_EXTRA_SWEEPS: usize = 8;
/// Those sweeps end once their slack is this share of the epoch's, since the rows left out then hold the rest.
const SETTLED_SLACK: f64 = 0.02;

pub struct DualAscent<'a> {
    problem: &'a Problem,
    models: OneVsAll<DualStep<'a>>,
    /// Each model's, as of its last epoch.
    progress: Vec<Progress>,
    needs: Vec<Need>,
    is_first_epoch: bool,
}

impl<'a> DualAscent<'a> {
    pub fn new(shape: Shape, problem: &'a Problem, start: Option<&Weights>) -> Result<Self> {
        // Each panel finds its own stiffness and goes at its own pace, unless softmax couples them.
        let shared = matches!(problem.parts[0].objective.loss, Loss::Softmax);
        let bank = |model| DualStep::new(problem, problem.part_of(model), shape.layout == Layout::Single);
        let models = OneVsAll::in_banks(shape, shared, bank, |step, grid| step.panel(grid, start))?;
        Ok(Self {
            problem,
            models,
            progress: vec![Progress::new(0.0, 0.0); shape.models],
            needs: vec![Need::Steps; shape.models],
            is_first_epoch: true,
        })
    }

    /// Takes each bank through its own list of a chunk's rows, which may be `new` to it.
    fn sweep_apart(&mut self, chunk: Chunk, lists: &[Rows], new: bool, pass: &mut Pass) -> Result<()> {
        let (Chunk { examples, duals, .. }, centres) = (chunk, self.problem.statistics.centres());
        self.models.train_apart((&examples.data.x, duals), lists, pass, |job, rows| {
            if job.step.screens() {
                return screen::sweep(job, examples, rows, new);
            }
            Job::run(from_mut(job), &mut Desk::default(), (examples, rows, rows.len()), centres, 0, true)
        })
    }

    /// Each model's mean slack over `rows`, since it was last taken.
    fn take_slacks(&mut self, rows: usize) -> Vec<f64> {
        let panels = self.models.panels_mut();
        let sums =
            panels.flat_map(|(_, panel)| take(&mut panel.scalars.slack).into_iter().take(panel.grid.models));
        sums.map(|sum| sum / rows as f64).collect()
    }

    /// Sweeps again over the rows of a whole chunk that are active, for about as long as over all.
    /// Given the slacks `seen` in that first sweep, returns those of the last.
    fn sweep_again(
        &mut self,
        Chunk { examples, rows, duals }: Chunk,
        seen: &[f64],
        mut generator: Option<&mut Generator>,
        pass: &mut Pass,
    ) -> Result<Vec<f64>> {
        let (losses, mut lists): (Vec<_>, Vec<_>) =
            self.models.panels_mut().map(|(_, panel)| (panel.losses, take(&mut panel.planes.active))).unzip();
        let mut quietly = Pass { threads: pass.threads, progress: &mut |_| (pass.progress)(0) };
        let (mut budgets, mut slacks) = (vec![rows.len(); lists.len()], seen.to_vec());
        for sweep in 0..MOST_EXTRA_SWEEPS {
            for ((bank, list), budget) in self.models.banks.iter_mut().zip(&mut lists).zip(&mut budgets) {
                let is_settled = bank.models().all(|model| slacks[model] <= SETTLED_SLACK * seen[model]);
                if is_settled || list.len() > (rows.len() / 2).min(*budget) {
                    list.clear();
                }
                if !list.is_empty() {
                    *budget -= list.len();
                    generator.iter_mut().for_each(|generator| shuffle(generator, list));
                    bank.move_centres();
                }
            }
            let listed = Vec::from_iter(lists.iter().map(|list| Rows::Listed(list)));
            self.sweep_apart(Chunk { examples, rows, duals }, &listed, false, &mut quietly)?;
            for (list, (step, panel)) in lists.iter_mut().zip(self.models.panels_mut()) {
                // What the epoch took to be near a kink went by its first, long steps.
                if sweep == 0 && step.screens() {
                    swap(list, &mut panel.planes.active);
                }
                panel.planes.active.clear();
            }
            let latest = self.take_slacks(rows.len());
            for (bank, _) in self.models.banks.iter().zip(&lists).filter(|(_, list)| !list.is_empty()) {
                bank.models()
                    .for_each(|model| slacks[model] = latest[model].max(SETTLED_SLACK * seen[model]));
            }
        }
        self.models.panels_mut().zip(losses).for_each(|((_, panel), losses)| panel.losses = losses);
        Ok(slacks)
    }
}

impl Solver for DualAscent<'_> {
    fn epoch(&mut self, epoch: &mut Epoch) -> Result<Report> {
        let (statistics, all_rows) = (&*self.problem.statistics, epoch.source.rows());
        let mut generator = epoch.shuffle.then(|| epoch.generator.clone());
        generator.iter_mut().for_each(Generator::jump);
        self.models.banks.iter_mut().filter(|bank| bank.is_live()).for_each(Bank::move_centres);
        let (is_first, mut slacks) = (take(&mut self.is_first_epoch), None);
        epoch.each_chunk_in_runs(
            self.models.banks[0].step.neighbours(),
            |Chunk { examples, rows, duals }, pass| {
                if self.models.banks[0].step.screens() {
                    let lists = vec![rows; self.models.banks.len()];
                    self.sweep_apart(Chunk { examples, rows, duals }, &lists, is_first, pass)?;
                } else {
                    self.models.train(
                        Chunk { examples, rows, duals },
                        statistics.centres(),
                        0,
                        true,
                        pass,
                    )?;
                }
                if rows.len() == all_rows && !self.problem.parts[0].objective.loss.is_smooth() {
                    let seen = self.take_slacks(all_rows);
                    let last =
                        self.sweep_again(Chunk { examples, rows, duals }, &seen, generator.as_mut(), pass)?;
                    slacks = Some((seen, last));
                }
                self.models.panels_mut().for_each(|(_, panel)| panel.planes.active.clear());
                Ok(())
            },
        )?;
        let (seen, last) = slacks.unwrap_or_else(|| {
            let seen = self.take_slacks(all_rows);
            (seen.clone(), seen)
        });
        for bank in self.models.banks.iter_mut().filter(|bank| bank.is_live()) {
            let mut models = bank.take_progress(all_rows, statistics.span());
            // The first sweep saw slack that is gone, and the last missed the rows that were left out.
            bank.models()
                .zip(&mut models)
                .for_each(|(model, now)| now.guess = seen[model].sqrt() * last[model].sqrt());
            bank.judge(&mut models, &seen, &self.needs);
            self.progress[bank.models()].copy_from_slice(&models);
        }
        let step_size = self.models.banks.iter().map(|bank| bank.step.stiffness.recip()).fold(0.0, f64::max);
        Ok(Report { models: self.progress.clone(), step_size })
    }

    fn steer(&mut self, needs: Vec<Need>) {
        for (_, panel) in self.models.panels_mut() {
            let rests = needs[panel.grid.first..][..panel.grid.models].iter().all(|&need| need == Need::Rest);
            panel.live[..panel.grid.models].fill(f64::from(!rests));
        }
        self.needs = needs;
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        let statistics = &self.problem.statistics;
        self.models.export(statistics.span(), only, statistics.centres(), target);
    }
}
