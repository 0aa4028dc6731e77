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
mod rivals;
mod screen;
mod springs;
mod step;
mod sweeps;
mod together;

use step::DualStep;
use sweeps::Slacks;

use super::one_vs_all::{Bank, OneVsAll};
use super::{Aim, Epoch, Need, Progress, Report, Solver};
use crate::data::{Chunk, Generator, Pass};
use crate::error::Result;
use crate::kernel::Span;
use crate::model::Weights;
use crate::params::Setup;
use crate::problem::{Loss, Problem};

pub struct DualAscent<'a> {
    problem: &'a Problem,
    models: OneVsAll<DualStep<'a>>,
    /// Each model's, as of its last epoch.
    progress: Vec<Progress>,
    epochs: usize,
}

impl<'a> DualAscent<'a> {
    pub fn new(setup: &Setup, problem: &'a Problem, start: Option<&Weights>) -> Result<Self> {
        let shape = setup.shape;
        // Each panel finds its own stiffness and goes at its own pace, unless softmax couples them.
        let shared = matches!(problem.parts[0].objective.loss, Loss::Softmax);
        let bank = |model| DualStep::new(problem, problem.part_of(model), setup);
        let models = OneVsAll::in_banks(shape, shared, bank, |step, grid| step.panel(grid, start))?;
        Ok(Self { problem, models, progress: vec![Progress::new(0.0, 0.0); shape.models], epochs: 0 })
    }

    /// Takes each bank through a chunk, whose rows may be `new`. Any further sweeps shuffle with the `generator`.
    fn sweep(
        &mut self,
        chunk: Chunk,
        new: bool,
        generator: &Option<Generator>,
        pass: &mut Pass,
    ) -> Result<()> {
        let (Chunk { examples, rows, duals }, problem) = (chunk, self.problem);
        let shares_visits = self.models.banks[0].step.shares_visits();
        if shares_visits {
            self.models.train(
                Chunk { examples, rows, duals },
                problem.statistics.centres(),
                0,
                true,
                pass,
            )?;
        }
        let has_all_rows = rows.len() == problem.rows() as usize;
        let goes_on = has_all_rows && !problem.parts[0].objective.loss.is_smooth();
        let work = if shares_visits && !goes_on {
            0
        } else {
            rows.len() * self.models.work_per_row(&examples.data.x)
        };
        let mut banks = self.models.apart(duals, examples.data.x.rows());
        pass.repeated(banks.len(), |pass| {
            pass.share_out(&mut banks, work, |(bank, duals), pass| {
                if !shares_visits {
                    bank.sweep(Chunk { examples, rows, duals }, new, pass)?;
                }
                let quietly = &mut Pass { threads: 1, progress: &mut |_| (pass.progress)(0) };
                if has_all_rows {
                    bank.settle_rivals(Chunk { examples, rows, duals }, quietly)?;
                }
                if goes_on {
                    bank.sweep_again(Chunk { examples, rows, duals }, generator.clone(), quietly)?;
                }
                bank.take_suspects();
                bank.panels.iter_mut().for_each(|panel| panel.planes.active.clear());
                Ok(())
            })
        })
    }

    /// Has each bank that is live go over its weights, with its models' progress at hand.
    fn each_bank(
        &mut self,
        pass: &mut Pass,
        visit: impl Fn(&mut Bank<DualStep>, &mut [Progress]) + Sync,
    ) -> Result<()> {
        let (mut progress, mut banks) = (&mut self.progress[..], Vec::new());
        let work = progress.len() * self.problem.statistics.span().columns().len();
        for bank in &mut self.models.banks {
            let own = progress.split_off_mut(..bank.models().len()).unwrap_or_default();
            banks.extend(bank.is_live().then_some((bank, own)));
        }
        pass.share_out(&mut banks, work, |(bank, own), _| {
            visit(bank, own);
            Ok(())
        })
    }
}

impl Solver for DualAscent<'_> {
    fn epoch(&mut self, epoch: &mut Epoch) -> Result<Report> {
        let mut generator = epoch.shuffle.then(|| epoch.generator.clone());
        generator.iter_mut().for_each(Generator::jump);
        let (epochs, runs) = (self.epochs, self.models.banks[0].step.runs());
        self.epochs += 1;
        self.each_bank(epoch.pass, |bank, _| bank.move_centres())?;
        epoch.each_chunk_in_runs(runs, |chunk, pass| self.sweep(chunk, epochs == 0, &generator, pass))?;
        self.each_bank(epoch.pass, |bank, models| {
            let problem = bank.step.problem;
            models.copy_from_slice(
                &bank.take_progress(problem.rows() as usize, problem.statistics.quickest_span()),
            );
            let Slacks { seen, last } = bank.step.slacks.take().unwrap_or_else(|| {
                let seen = bank.take_slacks();
                Slacks { last: seen.clone(), seen }
            });
            // The first sweep saw slack that is gone, and the last missed the rows that were left out.
            for (now, (seen, last)) in models.iter_mut().zip(seen.iter().zip(last)) {
                now.guess = seen.sqrt() * last.sqrt();
            }
            bank.set_suspect_slacks(&seen);
            bank.judge(models, &seen, epochs as f64);
        })?;
        let step_size = self.models.banks.iter().map(|bank| bank.step.stiffness.recip()).fold(0.0, f64::max);
        Ok(Report { models: self.progress.clone(), step_size })
    }

    fn steer(&mut self, aims: &[Aim]) {
        for bank in &mut self.models.banks {
            bank.step.aims = aims[bank.models()].to_vec();
            let rests = bank.step.aims.iter().all(|aim| aim.need == Need::Rest);
            bank.panels.iter_mut().for_each(|panel| panel.live[..panel.grid.models].fill(f64::from(!rests)));
        }
    }

    fn export(&self, only: Option<Span>, target: &mut Weights) {
        let statistics = &self.problem.statistics;
        self.models.export(statistics.quickest_span(), only, statistics.centres(), target);
    }
}
