//! The variables of a Newton step: the columns in use, centred where that saves digits, and the intercept.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::term::Term;
use crate::data::BLOCK_ROWS;
use crate::kernel::padded;
use crate::model::Weights;
use crate::problem::{Loss, Objective, Problem};

/// Up to this many columns, the whole Hessian is factorized: about a tenth of a second.
const MOST_FACTORIZED: usize = 2048;
/// With more, this many are: those that the penalty holds least. The others get only the diagonal.
const FACTORIZED_AMONG_MANY: usize = 512;
/// The Hessians of all the models together have at most this many entries, a gigabyte.
const HESSIAN_BUDGET: usize = 1 << 27;
/// Up to this many variables, a softmax Hessian includes the blocks between classes.
const MOST_COUPLED: usize = 768;
/// Sparse rows that store one column in this many are multiplied faster as dense ones.
const AS_GOOD_AS_DENSE: f64 = 6.0;
/// Slabs are faster up to this many columns, and for a Hessian up to this many live ones, whose sums stay in cache.
const MOST_IN_SLAB: usize = 48;
const MOST_LIVE_IN_SLAB: usize = 140;

/// How much of a problem's Hessian is formed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub columns: usize,
    /// The first this many columns and the intercept form the block that is factorized.
    pub block: usize,
    /// The most that could be.
    pub most: usize,
    pub coupled: bool,
    /// Whether a step needs no conjugate gradients.
    pub is_whole: bool,
    pub dense: bool,
    /// About how many columns aren't zero throughout a block of rows.
    pub live: usize,
}

impl Extent {
    pub fn of(problem: &Problem) -> Self {
        let (statistics, part) = (&problem.statistics, &problem.parts[problem.parts.len() - 1]);
        let (columns, most) = (
            statistics.span().columns().len(),
            MOST_FACTORIZED.min((HESSIAN_BUDGET / part.models.end).isqrt()),
        );
        let block = if columns <= most { columns } else { most.min(FACTORIZED_AMONG_MANY) };
        let softmax = matches!(part.objective.loss, Loss::Softmax);
        let coupled = softmax && block == columns && part.models.len() * (columns + 1) <= MOST_COUPLED;
        let filled = block == columns && statistics.row_length() * AS_GOOD_AS_DENSE >= columns as f64;
        let chance_of_value = |column| 1.0 - (1.0 - statistics.presence(column)).powi(BLOCK_ROWS as i32);
        Self {
            columns,
            block,
            most,
            coupled,
            is_whole: block == columns && softmax == coupled,
            dense: statistics.is_dense() || filled || coupled,
            live: if statistics.is_dense() {
                statistics.span().columns().map(chance_of_value).sum::<f64>() as usize
            } else {
                columns
            },
        }
    }

    /// Whether dense rows had best come in slabs for a pass that forms so many Hessians.
    pub fn suits_slabs(self, hessians: usize) -> bool {
        let fits = hessians * self.live.max(self.columns / 2).pow(2) <= MOST_LIVE_IN_SLAB.pow(2);
        !self.coupled && if hessians == 0 { self.columns <= MOST_IN_SLAB } else { fits }
    }

    /// The length of one model's variables: its weights, then its intercept, padded to whole vectors.
    pub fn stride(self) -> usize {
        padded(self.columns + 1)
    }

    /// With a `chosen` working set in place of the first columns, unless that is empty.
    pub fn for_working_set(self, chosen: &[u32]) -> Self {
        Self { block: if chosen.is_empty() { self.block } else { chosen.len() }, ..self }
    }

    /// The order of one model's block.
    pub fn order(self) -> usize {
        self.block + 1
    }
}

/// What a pass needs to restate rows in the variables.
#[derive(Serialize, Deserialize)]
pub struct Columns {
    pub extent: Extent,
    /// The column of each variable.
    pub listed: Vec<u32>,
    pub centres: Vec<(u32, f64)>,
}

pub struct Frame {
    pub columns: Arc<Columns>,
    /// One model's terms, for a penalty of strength 1.
    terms: Vec<Term>,
    /// The mean of each variable's column, less its centre.
    pub offsets: Vec<f64>,
}

impl Frame {
    pub fn new(problem: &Problem) -> Self {
        let (statistics, extent) = (&problem.statistics, Extent::of(problem));
        let mut listed: Vec<u32> = statistics.span().columns().map(|column| column as u32).collect();
        if extent.block < extent.columns {
            let freedom = |&column: &u32| {
                statistics.moment(column as usize) / problem.units[column as usize].powi(2).max(1e-200)
            };
            listed.select_nth_unstable_by(extent.block, |a, b| freedom(b).total_cmp(&freedom(a)));
            listed[extent.block..].sort_unstable();
        }
        // A mean that comes from a few wild values is no centre for the rest.
        let centre = |column: usize| {
            let mean = statistics.mean(column);
            if problem.fit_intercept && mean * mean > statistics.variance(column) { mean } else { 0.0 }
        };
        let centres = statistics.span().columns().map(|column| (column as u32, centre(column)));
        let columns = || listed.iter().map(|&column| column as usize);
        let term = |column: usize| Term {
            lasso: problem.units[column],
            ridge: problem.units[column].powi(2),
            centre: problem.ridge_centre(column),
            positive: problem.positive,
            fixed: statistics.is_constant(column)
                && (problem.fit_intercept || statistics.mean(column) == 0.0),
        };
        let mut terms: Vec<Term> = columns().map(term).collect();
        terms.push(Term { fixed: !problem.fit_intercept, ..Term::default() });
        terms.resize(extent.stride(), Term { fixed: true, ..Term::default() });
        let offsets = columns().map(|column| statistics.mean(column) - centre(column)).collect();
        let centres = centres.filter(|pair| pair.1 != 0.0).collect();
        Self { columns: Arc::new(Columns { extent, listed, centres }), terms, offsets }
    }

    pub fn extent(&self) -> Extent {
        self.columns.extent
    }

    /// The penalty of each variable, for one model after another without end.
    pub fn terms(&self, &Objective { l1, l2, .. }: &Objective) -> impl Iterator<Item = Term> + Clone {
        self.terms.iter().cycle().map(move |term| Term {
            lasso: term.lasso * l1,
            ridge: term.ridge * l2,
            ..*term
        })
    }

    pub fn term(&self, &Objective { l1, l2, .. }: &Objective, variable: usize) -> Term {
        let term = self.terms[variable % self.terms.len()];
        Term { lasso: term.lasso * l1, ridge: term.ridge * l2, ..term }
    }

    /// The variables for models with these intercepts, whose weights are where the ridge pulls them.
    pub fn baseline(&self, intercepts: &[f64]) -> Vec<f64> {
        let mut point: Vec<f64> = self
            .terms
            .iter()
            .cycle()
            .take(intercepts.len() * self.terms.len())
            .map(|term| term.centre)
            .collect();
        for (model, intercept) in point.chunks_exact_mut(self.terms.len()).zip(intercepts) {
            let free = f64::from(!self.terms[self.extent().columns].fixed);
            model[self.extent().columns] = intercept - free * super::quadratic::dot(model, &self.offsets);
        }
        point
    }

    pub fn import(&self, weights: &Weights, models: Range<usize>) -> Vec<f64> {
        let (Columns { listed, centres, .. }, mut point) = (&*self.columns, Vec::new());
        for (panel, lane) in weights.lanes().skip(models.start).take(models.len()) {
            let of_centres: f64 =
                centres.iter().map(|&(column, centre)| centre * panel.get(lane, column as usize)).sum();
            point.extend(
                listed
                    .iter()
                    .zip(&self.terms)
                    .map(|(&column, term)| term.nearest(panel.get(lane, column as usize))),
            );
            point.push(panel.intercepts[lane] + of_centres);
            point.resize(point.len().next_multiple_of(self.terms.len()), 0.0);
        }
        point
    }

    pub fn export(&self, point: &[f64], models: Range<usize>, weights: &mut Weights) {
        let Columns { listed, centres, extent } = &*self.columns;
        for (variables, model) in point.chunks_exact(self.terms.len()).zip(models) {
            let used = listed.iter().zip(variables).filter(|pair| *pair.1 != 0.0);
            weights.set_weights(model, used.map(|(&column, &weight)| (column as usize, weight)));
            let (panel, lane) = (weights.panel(model), model - weights.panel(model).grid.first);
            let of_centres: f64 =
                centres.iter().map(|&(column, centre)| centre * panel.get(lane, column as usize)).sum();
            weights.set_intercept(model, variables[extent.columns] - of_centres);
        }
    }
}
