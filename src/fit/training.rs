//! A model together with all that is needed to go on training it.

use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};

use super::Record;
use crate::data::{Generator, Matrix, Numbering, Statistics, Totals, seeded};
use crate::error::Result;
use crate::kernel::Span;
use crate::model::{LinearModel, Link, Weights};
use crate::params::Setup;
use crate::problem::Scales;
use crate::solver::Online;

pub struct Training {
    pub setup: Setup,
    pub record: Record,
    pub memory: Memory,
    pub current: Current,
}

impl Training {
    /// The model of the caller's columns.
    pub fn model(&self) -> LinearModel {
        LinearModel { numbering: self.setup.numbering.clone(), ..self.current.model() }
    }
}

/// What a stream remembers apart from its solver.
#[derive(Clone, Serialize, Deserialize)]
pub struct Memory {
    pub generator: Generator,
    pub origin: Origin,
    pub totals: Totals,
    /// The largest mean loss that a model had before training on a batch: the yardstick for a blow-up.
    pub reference_loss: f64,
    /// Whether what its solver started from, and all its data since, have been tame.
    pub tame: bool,
}

impl Memory {
    pub fn new(setup: &Setup, origin: Origin) -> Self {
        let generator = seeded(setup.params.random_state);
        Self { generator, origin, totals: Totals::default(), reference_loss: 0.0, tame: false }
    }
}

/// Where the weights come from.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Zero,
    Given,
    Trained,
}

/// The weights as they are now, for restated rows. A solver leaves the model stale, so that a small batch needn't touch all of it.
pub struct Current {
    served: RwLock<Served>,
    solver: Option<Box<dyn Online>>,
    /// While there is no solver: what is known of the rows so far, and the scales that were used.
    statistics: Option<Arc<Statistics>>,
    scales: Scales,
}

struct Served {
    model: LinearModel,
    stale: bool,
    /// The columns brought up to date piecemeal since then.
    patched: usize,
}

impl Current {
    pub fn resting(
        setup: &Setup,
        weights: Arc<Weights>,
        statistics: Option<Arc<Statistics>>,
        scales: Scales,
    ) -> Self {
        let model = LinearModel {
            weights,
            outputs: setup.outputs,
            link: Link::of(&setup.params.loss),
            numbering: Numbering::default(),
        };
        Self {
            served: RwLock::new(Served { model, stale: false, patched: 0 }),
            solver: None,
            statistics,
            scales,
        }
    }

    pub fn of_solver(setup: &Setup, solver: Box<dyn Online>) -> Result<Self> {
        let weights = Arc::new(Weights::zeros(setup.shape)?);
        let mut current =
            Self { solver: Some(solver), ..Self::resting(setup, weights, None, Scales::default()) };
        current.solver_mut();
        Ok(current)
    }

    pub fn solver(&self) -> Option<&dyn Online> {
        self.solver.as_deref()
    }

    /// Makes the model stale.
    pub fn solver_mut(&mut self) -> Option<&mut (dyn Online + 'static)> {
        let served = self.served.get_mut().unwrap_or_else(PoisonError::into_inner);
        (served.stale, served.patched) = (self.solver.is_some(), 0);
        self.solver.as_deref_mut()
    }

    /// One that is at rest, with other `weights` of its shape.
    pub fn with_weights(mut self, weights: Weights) -> Self {
        self.served.get_mut().unwrap_or_else(PoisonError::into_inner).model.weights = Arc::new(weights);
        self
    }

    pub fn set_link(&mut self, link: Link) {
        self.served.get_mut().unwrap_or_else(PoisonError::into_inner).model.link = link;
    }

    pub fn statistics(&self) -> Option<&Statistics> {
        self.solver().map_or(self.statistics.as_deref(), Online::statistics)
    }

    /// The statistics, for another model to go on from.
    pub fn shared_statistics(&self) -> Result<Option<Arc<Statistics>>> {
        let of_solver = self.solver().and_then(Online::statistics).map(Statistics::try_clone).transpose()?;
        Ok(of_solver.map(Arc::new).or_else(|| self.statistics.clone()))
    }

    pub fn scales(&self) -> Scales {
        self.solver().map_or_else(|| self.scales.clone(), Online::scales)
    }

    /// Calls `work` with the model: all of it, or at least the weights that `x` needs.
    pub fn with_model<T>(&self, x: Option<&Matrix>, work: impl FnOnce(&LinearModel) -> T) -> T {
        let served = self.served.read().unwrap_or_else(PoisonError::into_inner);
        let Some(solver) = self.solver().filter(|_| served.stale) else { return work(&served.model) };
        drop(served);
        let Served { model, stale, patched } =
            &mut *self.served.write().unwrap_or_else(PoisonError::into_inner);
        let (shape, width) = (model.weights.shape, model.columns());
        if *stale {
            if Arc::get_mut(&mut model.weights).is_none() {
                // Someone holds the old model, which never changes.
                model.weights = Arc::new(Weights::zeros(shape).expect("there is memory for a second model"));
            }
            let few = x.filter(|x| *patched + x.stored() < width / 8).and_then(Matrix::stored_columns);
            let only = few.as_ref().map(|columns| Span::listed(width, columns));
            solver.export(only, Arc::get_mut(&mut model.weights).expect("no one else holds these weights"));
            (*stale, *patched) = (few.is_some(), *patched + few.map_or(0, |columns| columns.len()));
        }
        work(model)
    }

    pub fn model(&self) -> LinearModel {
        self.with_model(None, LinearModel::clone)
    }
}
