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
mod springs;
mod step;

use step::DualStep;

use super::one_vs_all::{Bank, OneVsAll};
use super::{Epoch, Need, Progress, Report, Solver};
use crate::data::{Chunk, Generator, Pass, shuffle};
use crate::error::Result;
use crate::kernel::{Shape, Span};
use crate::model::Weights;
use crate::problem::{Loss, Problem};

/// With a kink, most rows soon keep their pulls. The others are swept again, at most this often in an epoch.
const MOST_EXTRA_SWEEPS: usize = 8;

pub struct DualAscent<'a> {
    problem: &'a Problem,
    models: OneVsAll<DualStep<'a>>,
    /// Each model's, as of its last epoch.
    progress: Vec<Progress>,
    needs: Vec<Need>,
}

impl<'a> DualAscent<'a> {
    pub fn new(shape: Shape, problem: &'a Problem, start: Option<&Weights>) -> Result<Self> {
        // Each panel finds its own stiffness and goes at its own pace, unless softmax couples them.
        let shared = matches!(problem.parts[0].objective.loss, Loss::Softmax);
        let bank = |model| DualStep::new(problem, problem.part_of(model));
        let models = OneVsAll::in_banks(shape, shared, bank, |step, grid| step.panel(grid, start))?;
        Ok(Self {
            problem,
            models,
            progress: vec![Progress::new(0.0, 0.0); shape.models],
            needs: vec![Need::Steps; shape.models],
        })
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
            bank.judge(&mut models, &self.needs);
            self.progress[bank.first_model()..][..models.len()].copy_from_slice(&models);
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
