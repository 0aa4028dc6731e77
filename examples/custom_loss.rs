//! Trains with a loss of your own: log-cosh, which large errors can't drag far.

use ndarray::{Array2, array};
use schuss::{Loss, LossFunction, Params, Regressor};

#[derive(Debug)]
struct LogCosh;

impl LossFunction for LogCosh {
    fn value(&self, y: f64, p: f64) -> f64 {
        let distance = (p - y).abs();
        distance + (-2.0 * distance).exp().ln_1p() - std::f64::consts::LN_2
    }

    fn derivative(&self, y: f64, p: f64) -> f64 {
        (p - y).tanh()
    }
}

fn main() -> schuss::Result<()> {
    // y = 3x, except that one reading in twenty is wildly off.
    let x = Array2::from_shape_fn((400, 1), |(row, _)| row as f64);
    let y: Vec<f64> =
        (0..400).map(|row| 3.0 * f64::from(row) + if row % 20 == 0 { 5000.0 } else { 0.0 }).collect();

    for (name, loss) in [("squared error", Loss::SquaredError), ("log-cosh", Loss::custom(LogCosh))] {
        let mut model = Regressor::new(Params { loss, ..Params::regressor() })?;
        model.fit(&x, &y, None)?;
        println!("{name} predicts {:.0} for 300", model.predict(&array![[100.0]])?[0]);
    }
    Ok(())
}
