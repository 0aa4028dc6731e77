//! Many linear models that share each visit to a row: one for each class against the rest, label or output.
//!
//! Models form panels of up to eight, and rayon's threads each take some panels through all the rows. A panel's
//! arithmetic doesn't depend on how they are dealt, so the number of threads can't change a bit.

use std::ops::Range;

use super::Progress;
use super::epoch::take_steps;
use super::step::{Iterate, Panel, Pulls, Scratch, Step, Visit};
use crate::data::{Batch, Centres, Chunk, Examples, Matrix, Pass, Rows, in_parallel};
use crate::error::Result;
use crate::kernel::{Cursor, Grid, Kernel, Lanes, Layout, Real, Scalars, Shape, Span, state, with_kernel};
use crate::model::Weights;
use crate::problem::Loss;

/// About as many weights as sparse rows can keep in the second-level cache, since they favour some columns.
const CACHED_CELLS: usize = 1 << 18;

/// Panels that share their step sizes.
pub struct Bank<S: Step> {
    pub step: S,
    pub panels: Vec<Panel<S>>,
}

state!(Bank<S> where S: Step { step, panels });

impl<S: Step> Bank<S> {
    pub fn is_live(&self) -> bool {
        self.panels.iter().any(Panel::is_live)
    }

    pub fn models(&self) -> Range<usize> {
        let last = self.panels[self.panels.len() - 1].grid;
        self.panels[0].grid.first..last.first + last.models
    }

    pub fn work_per_row(&self, x: &Matrix) -> usize {
        self.panels.iter().filter(|panel| panel.is_live()).map(|panel| x.work_for(panel.grid)).sum()
    }

    /// The job of all its panels, whose rows have these `pulls`.
    pub fn job<'a>(&'a mut self, pulls: &'a mut [f64]) -> Job<'a, S> {
        let models = self.models();
        let pulls = Pulls { rows: pulls.len() / models.len(), values: pulls, first_model: models.start };
        Job { step: &self.step, panels: &mut self.panels, pulls }
    }

    /// Each model's mean loss over the last `rows` rows, and its penalty for the columns of `span`. That isn't
    /// finite if any weight isn't.
    pub fn take_progress(&mut self, rows: usize, span: Span) -> Vec<Progress> {
        let (step, mut models) = (&self.step, Vec::new());
        for panel in &mut self.panels {
            let span = if panel.is_live() { span } else { Span::listed(span.width, &[]) };
            let penalties = with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                penalties(kernel, step, panel, span)
            });
            let both = std::mem::take(&mut panel.losses).into_iter().zip(penalties).take(panel.grid.models);
            models.extend(both.map(|(loss, penalty)| Progress::new(loss / rows as f64, penalty)));
        }
        models
    }
}

#[inline(always)]
fn penalties<K: Kernel, S: Step>(kernel: K, step: &S, panel: &Panel<S>, span: Span) -> Lanes {
    let scalars = panel.hold(kernel);
    let weight = step.weight(kernel, (&panel.planes, &scalars), Iterate::Latest);
    let intercept = S::intercept::<K::Lanes>(&scalars, Iterate::Latest);
    let sums = kernel.fold::<false>(
        span,
        panel.grid.mask(),
        #[inline(always)]
        |at, sum| sum + step.cost::<K>(at, weight(at)),
    );
    // A factor of zero still passes on a NaN, which is how divergence is noticed.
    kernel.unload(intercept.mul_add(0.0, sums))
}

pub struct OneVsAll<S: Step> {
    pub banks: Vec<Bank<S>>,
}

state!(OneVsAll<S> where S: Step { banks });

/// Some panels of one bank.
pub struct Job<'a, S: Step> {
    pub step: &'a S,
    pub panels: &'a mut [Panel<S>],
    pub pulls: Pulls<'a>,
}

/// The memory that jobs work in.
#[derive(Default)]
pub struct Desk<'a> {
    batch: Batch<'a>,
    scratch: Scratch,
}

impl<S: Step> Job<'_, S> {
    /// Takes it through some rows of a fit.
    pub fn sweep<'a>(
        &mut self,
        desk: &mut Desk<'a>,
        examples: Examples<'a>,
        rows: Rows,
        centres: Centres,
    ) -> Result<()> {
        Self::run(std::slice::from_mut(self), desk, (examples, rows, rows.len()), centres, 0, true)
    }

    /// Takes the jobs together through the first `length` of some rows.
    fn run<'a>(
        jobs: &mut [Self],
        Desk { batch, scratch }: &mut Desk<'a>,
        (examples, rows, length): (Examples<'a>, Rows, usize),
        centres: Centres,
        mut clock: u64,
        may_tile: bool,
    ) -> Result<()> {
        batch.block.wants_tiles = may_tile && jobs[0].panels[0].grid.gains_from_tiles();
        batch.block.is_stepped_on = true;
        batch.each(examples, rows, length, centres, |batch| {
            let visit = Visit { batch, positions: 0..batch.block.len(), clock, may_tile };
            clock += batch.block.len() as u64;
            jobs.iter_mut()
                .try_for_each(|job| take_steps(job.step, job.panels, &mut job.pulls, visit.clone(), scratch))
        })
    }
}

impl<S: Step> OneVsAll<S> {
    /// `bank` makes the step for the models from a number on, and `panel` a panel of them. Each single model
    /// is a bank of its own, since outputs differ in their units.
    pub fn new(
        shape: Shape,
        bank: impl Fn(usize) -> Result<S>,
        panel: impl Fn(&S, Grid) -> Result<Panel<S>>,
    ) -> Result<Self> {
        Self::in_banks(shape, shape.layout != Layout::Single, bank, panel)
    }

    /// The same, with all panels in one `shared` bank, or each in its own.
    pub fn in_banks(
        shape: Shape,
        shared: bool,
        bank: impl Fn(usize) -> Result<S>,
        panel: impl Fn(&S, Grid) -> Result<Panel<S>>,
    ) -> Result<Self> {
        shape.check_memory(2)?;
        let grids: Vec<Grid> = shape.grids().collect();
        let banks = grids.chunks(if shared { grids.len() } else { 1 }).map(|grids| {
            let step = bank(grids[0].first)?;
            Ok(Bank { panels: grids.iter().map(|&grid| panel(&step, grid)).collect::<Result<_>>()?, step })
        });
        Ok(Self { banks: banks.collect::<Result<_>>()? })
    }

    pub fn panels(&self) -> impl Iterator<Item = &Panel<S>> {
        self.banks.iter().flat_map(|bank| &bank.panels)
    }

    /// Each panel, with its bank's step.
    pub fn panels_mut(&mut self) -> impl Iterator<Item = (&S, &mut Panel<S>)> {
        self.banks.iter_mut().flat_map(|Bank { step, panels }| panels.iter_mut().map(|panel| (&*step, panel)))
    }

    /// A model's step, panel and lane.
    pub fn find(&mut self, model: usize) -> (&S, &mut Panel<S>, usize) {
        let bank = self.banks.partition_point(|bank| bank.models().start <= model) - 1;
        let Bank { step, panels } = &mut self.banks[bank];
        let panel = panels.partition_point(|panel| panel.grid.first <= model) - 1;
        let lane = model - panels[panel].grid.first;
        (step, &mut panels[panel], lane)
    }

    pub fn stop(&mut self, model: usize) {
        let (_, panel, lane) = self.find(model);
        panel.live[lane] = 0.0;
    }

    /// Lets every model train again.
    pub fn revive(&mut self) {
        self.panels_mut().for_each(|(_, panel)| panel.live[..panel.grid.models].fill(1.0));
    }

    pub fn work_per_row(&self, x: &Matrix) -> usize {
        self.banks.iter().map(|bank| bank.work_per_row(x)).sum()
    }

    /// Takes a step on each row of a chunk, after `clock` steps. Only a fit `may_tile`.
    pub fn train(
        &mut self,
        chunk: Chunk,
        centres: Centres,
        clock: u64,
        may_tile: bool,
        pass: &mut Pass,
    ) -> Result<()> {
        let Chunk { examples, rows, duals } = chunk;
        let x = &examples.data.x;
        pass.in_slices(rows.len(), self.work_per_row(x), |start, length, threads| {
            in_parallel(&mut self.share_out(threads, duals, x), threads, |jobs| {
                let rows = (examples, rows.skip(start), length);
                Job::run(jobs, &mut Desk::default(), rows, centres, clock + start as u64, may_tile)
            })
        })
    }

    /// Each bank that is live, with its part of the `duals` of so many `rows`.
    pub fn apart<'a>(
        &'a mut self,
        mut duals: &'a mut [f64],
        rows: usize,
    ) -> Vec<(&'a mut Bank<S>, &'a mut [f64])> {
        let with_own = |bank: &'a mut Bank<S>| {
            let own = duals.split_off_mut(..bank.models().len() * rows).unwrap_or_default();
            bank.is_live().then_some((bank, own))
        };
        self.banks.iter_mut().filter_map(with_own).collect()
    }

    /// Deals the live panels out to lists of about equal length, each of which shares its visits to the rows of `x`:
    /// one for each of the `threads`, or more if the weights would push each other out of the cache.
    fn share_out<'a>(
        &'a mut self,
        threads: usize,
        mut duals: &'a mut [f64],
        x: &Matrix,
    ) -> Vec<Vec<Job<'a, S>>> {
        let live = |panels: &[Panel<S>]| panels.iter().filter(|panel| panel.is_live()).count();
        let quota = self.banks.iter().map(|bank| live(&bank.panels)).sum::<usize>().div_ceil(threads);
        let cached = (CACHED_CELLS / self.banks[0].panels[0].grid.cells()).max(1);
        let (quota, rows) = (if x.is_sparse() { quota.min(cached) } else { quota }, x.rows());
        let (mut shares, mut room) = (Vec::<Vec<Job<S>>>::new(), 0);
        for Bank { step, panels } in &mut self.banks {
            // Under softmax a row's step for one panel depends on all the others.
            let (mut rest, coupled) = (&mut panels[..], matches!(step.loss(), Loss::Softmax));
            while let Some(first_model) = rest.first().map(|panel| panel.grid.first) {
                if room == 0 && live(rest) > 0 {
                    shares.push(Vec::new());
                    room = quota;
                }
                let beyond = rest.iter().enumerate().filter(|(_, panel)| panel.is_live()).nth(room);
                let length = beyond.filter(|_| !coupled).map_or(rest.len(), |(index, _)| index);
                let panels = rest.split_off_mut(..length).unwrap_or_default();
                let models: usize = panels.iter().map(|panel| panel.grid.models).sum();
                let values = duals.split_off_mut(..models * rows).unwrap_or_default();
                room = room.saturating_sub(live(panels));
                if let Some(share) = shares.last_mut().filter(|_| live(panels) > 0) {
                    share.push(Job { step, panels, pulls: Pulls { values, rows, first_model } });
                }
            }
        }
        shares
    }

    /// Writes the returned weights of `span`, or of `only` some columns, and the intercepts for raw rows.
    pub fn export(&self, span: Span, only: Option<Span>, centres: Centres, target: &mut Weights) {
        let centred = Span::listed(span.width, if only.is_some() { centres.columns } else { &[] });
        let panels = self.banks.iter().flat_map(|bank| bank.panels.iter().map(|panel| (&bank.step, panel)));
        for ((step, panel), target) in panels.zip(&mut target.panels) {
            for span in [only.unwrap_or(span), centred] {
                target.intercepts = with_kernel!(model: panel.grid.layout, span.is_sparse(), kernel => {
                    export_panel(kernel, step, panel, span, &mut target.values)
                });
            }
            target.intercepts = target.scores_at(centres, -1.0);
        }
    }
}

#[inline(always)]
fn export_panel<K: Kernel, S: Step>(
    kernel: K,
    step: &S,
    panel: &Panel<S>,
    span: Span,
    values: &mut [f64],
) -> Lanes {
    let scalars = panel.scalars.hold(kernel.splat(0.0));
    let weight = step.weight(kernel, (&panel.planes, &scalars), Iterate::Returned);
    kernel.update(
        span,
        panel.grid.mask(),
        #[inline(always)]
        |at| at.set(values, weight(at)),
    );
    kernel.unload(S::intercept::<K::Lanes>(&scalars, Iterate::Returned))
}
