//! Parameters together with a shape of data, checked against each other.

use super::{CheckedParams, ClassWeight, Params, Task};
use crate::data::{Dataset, Matrix, Numbering, Outputs, Restated};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Layout, Shape};
use crate::problem::{Loss, Objective, PenaltyScale, Rescaling};

/// At ν = 1 the one-class loss would vanish, and leave nothing to measure steps and progress by.
const LEAST_QUANTILE: f64 = 1e-6;

/// From this many columns on, a model of sparse rows may keep only those in use.
const NARROWED_FROM: usize = 1 << 17;
/// A fit does if they are at most one in so many, and X has at most so many values for each column: each value has to
/// be looked up.
const UNUSED_TO_ONE: usize = 8;
/// A stream can't know how many will come. Under the default schedule it always does, since columns then lie closer
/// together, which saves more than the look-up costs; otherwise if it would have more weights than this.
const MOST_STREAM_WEIGHTS: usize = 1 << 20;

/// What is trained.
#[derive(Clone, Debug)]
pub struct Setup {
    pub params: CheckedParams,
    pub outputs: Outputs,
    /// Its width is the room for the places of the `numbering`.
    pub shape: Shape,
    pub numbering: Numbering,
}

impl Setup {
    /// `sparse` says which rows to be fastest on.
    pub fn new(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let params = params.check()?;
        if width == 0 {
            return Err(Error::Data("X has no columns, but at least 1 is needed".to_owned()));
        }
        if let PenaltyScale::Given(scales) = &params.penalty_scale {
            require_length("penalty_scale", scales.len(), width)?;
        }
        match (params.task, outputs) {
            (Task::Classification, Outputs::Classes(count @ 1..)) => {
                if let ClassWeight::Given(weights) = &params.class_weight {
                    require_length("class_weight", weights.len(), count)?;
                }
            }
            (Task::Classification, Outputs::Labels(1..)) if matches!(params.loss, Loss::Softmax) => {
                return Err(Error::conflict("multi_class=\"multinomial\"", "multilabel y", "use \"ovr\""));
            }
            (Task::Classification, Outputs::Labels(1..)) if params.class_weight != ClassWeight::Uniform => {
                return Err(Error::conflict("class_weight", "multilabel y", "use sample_weight"));
            }
            (Task::Classification, Outputs::Labels(1..)) | (Task::Regression, Outputs::Values(1..)) => {}
            (Task::OneClass, Outputs::Novelty) => {}
            (task, _) => {
                return Err(Error::Data(format!("the task is {task:?}, but the targets are {outputs:?}")));
            }
        }
        let mut shape = Shape::shared(width, outputs.models(), sparse);
        if params.task == Task::Regression {
            shape.layout = Layout::Single;
        }
        Ok(Self { params, outputs, shape, numbering: Numbering::default() })
    }

    /// For a stream, which starts with no columns if it is very wide and `sparse`.
    pub fn for_stream(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        let setup = Self::new(params, width, outputs, sparse)?;
        let gains =
            setup.params.is_scale_free() || width.saturating_mul(setup.shape.models) > MOST_STREAM_WEIGHTS;
        Ok(if sparse && gains && setup.may_narrow() {
            setup.numbered(Numbering::empty(width))
        } else {
            setup
        })
    }

    /// A stream may begin with one class, but a fit that has no more can't mean anything.
    pub fn for_fit(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        if outputs == Outputs::Classes(1) {
            return Err(Error::Data(
                "the number of classes has to be greater than one, but y has 1 class".to_owned(),
            ));
        }
        Self::new(params, width, outputs, sparse)
    }

    /// With only the columns that so many `stored` sparse values and the `start` weights use, if those are few.
    /// `admit` gives the values' columns places, until more than a given number have one.
    pub fn narrowed(
        self,
        stored: usize,
        start: Option<&[f64]>,
        admit: impl FnOnce(&mut Numbering, usize) -> Result<()>,
    ) -> Result<Self> {
        let (width, most) = (self.shape.width, self.shape.width / UNUSED_TO_ONE);
        if !self.may_narrow() || stored / UNUSED_TO_ONE > width {
            return Ok(self);
        }
        let mut numbering = Numbering::empty(width);
        admit(&mut numbering, most)?;
        numbering.admit_weights(start.unwrap_or_default(), most);
        Ok(if numbering.len() <= most { self.numbered(numbering) } else { self })
    }

    /// The same for a matrix.
    pub fn narrowed_to(self, x: &Matrix, start: Option<&[f64]>) -> Result<Self> {
        self.narrowed(if x.is_sparse() { x.stored() } else { usize::MAX }, start, |numbering, most| {
            numbering.admit(x.used_columns(), most);
            Ok(())
        })
    }

    fn may_narrow(&self) -> bool {
        self.shape.width >= NARROWED_FROM && !self.has_scale_for_each_column()
    }

    pub fn has_scale_for_each_column(&self) -> bool {
        matches!(self.params.penalty_scale, PenaltyScale::Given(_))
    }

    /// With the room that `numbering` needs.
    pub fn numbered(self, numbering: Numbering) -> Self {
        let width = numbering.columns().map_or(self.shape.width, |_| numbering.room());
        Self { shape: Shape { width, ..self.shape }, numbering, ..self }
    }

    /// The number of columns of X.
    pub fn columns(&self) -> usize {
        self.numbering.width(self.shape.width)
    }

    pub fn restate<'a>(&self, x: &'a Matrix<'a>) -> Result<Restated<'a>> {
        self.numbering.restate(x, self.shape.width)
    }

    /// The loss as the solvers take it.
    pub fn loss(&self) -> Loss {
        match self.params.loss {
            // Scores are kept less 1, against a target of 0, so that small ones keep their digits. The default
            // schedule takes the term ν·b into the loss, which centres the ridge on the mean row.
            _ if self.params.task == Task::OneClass => {
                let moved = if self.params.is_scale_free() { self.params.nu() } else { 0.0 };
                Loss::Quantile { quantile: f64::max(1.0 - moved, LEAST_QUANTILE) }
            }
            Loss::Softmax if self.shape.models == 1 => Loss::LogLoss,
            ref loss => loss.clone(),
        }
    }

    /// How the default schedule gets from the data to the objective.
    pub fn rescaling(&self) -> Rescaling {
        let params = &self.params;
        let (l1, l2) = params.penalty.shares();
        let (alpha, rescaled) = (params.strength(), params.is_rescaled());
        Rescaling {
            given: Objective { loss: self.loss(), l1: l1 * alpha, l2: l2 * alpha, target_scale: 1.0 },
            rescaled,
            regression: params.task == Task::Regression,
            intercept: params.fit_intercept,
            relative_epsilon: params.relative_epsilon,
        }
    }

    /// Refuses restated rows that don't fit this model.
    pub fn check_batch(&self, data: &Dataset) -> Result<()> {
        data.check_shape(self.shape.width, self.outputs)?;
        self.params.loss.check_targets(data)
    }
}
