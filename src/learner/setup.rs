//! Parameters together with a shape of data, checked against each other.

use serde::{Deserialize, Serialize};

use crate::data::{Columns, Dataset, Outputs};
use crate::error::{Error, Result, require_length};
use crate::kernel::{Layout, Shape};
use crate::model::Model;
use crate::train::Trainer;
use crate::{ClassWeight, Loss, Params, Schedule, Solver, Task};

/// What a learner is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub params: Params,
    pub schedule: Schedule,
    pub outputs: Outputs,
    pub shape: Shape,
}

impl Setup {
    pub fn new(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        params.check()?;
        if width == 0 {
            return Err(Error::Data("X has no columns, but at least 1 is needed".to_owned()));
        }
        let params = params.clone();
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
        Ok(Self { schedule: params.schedule(), params, outputs, shape })
    }

    /// The parameters as the rules take them: softmax over two classes is the log loss of one model.
    pub fn training_params(&self) -> Params {
        let binary_softmax = matches!(self.params.loss, Loss::Softmax) && self.shape.models == 1;
        Params {
            loss: if binary_softmax { Loss::LogLoss } else { self.params.loss.clone() },
            ..self.params.clone()
        }
    }

    pub fn is_scale_free(&self) -> bool {
        self.schedule == Schedule::ScaleFree
    }

    pub fn new_columns(&self) -> Result<Columns> {
        Columns::new(self.shape.width, self.is_scale_free(), self.params.fit_intercept)
    }

    /// Columns for a fit. It can centre them even without an intercept, unless one is given to keep.
    pub fn columns_for_fit(&self, start: Option<&Model>) -> Result<Columns> {
        let (mut columns, params) = (self.new_columns()?, &self.params);
        let may_tie = params.solver == Solver::Sgd && params.task != Task::OneClass;
        columns.tally.centring |=
            may_tie && start.is_none_or(|model| model.intercepts().iter().all(|&b| b == 0.0));
        Ok(columns)
    }

    pub fn new_trainer(&self, columns: Columns) -> Result<Trainer> {
        let mut trainer = Trainer::new(columns);
        trainer.add_models(&self.training_params(), self.schedule, self.outputs, self.shape)?;
        Ok(trainer)
    }

    pub fn for_fit(params: &Params, data: &Dataset) -> Result<Self> {
        data.check_domain(&params.loss)?;
        Self::for_rows(params, data.x.columns(), data.outputs(), data.x.is_sparse())
    }

    /// A stream may begin with one class, but a fit that has no more can't mean anything.
    pub fn for_rows(params: &Params, width: usize, outputs: Outputs, sparse: bool) -> Result<Self> {
        if outputs == Outputs::Classes(1) {
            return Err(Error::Data(
                "the number of classes has to be greater than one, but y has 1 class".to_owned(),
            ));
        }
        Self::new(params, width, outputs, sparse)
    }

    /// Refuses rows that don't fit this model.
    pub fn check_batch(&self, data: &Dataset) -> Result<()> {
        if data.x.columns() != self.shape.width {
            return Err(Error::Width { found: data.x.columns(), expected: self.shape.width });
        }
        if data.outputs() != self.outputs {
            return Err(Error::Data(format!(
                "y has {:?}, but the model has {:?}",
                data.outputs(),
                self.outputs
            )));
        }
        data.check_domain(&self.params.loss)
    }
}
