//! Trains a classifier on raw columns and saves it: `cargo run --example train -- activity.safetensors`.

use ndarray::Array2;
use schuss::{Classifier, Loss, Params};

fn main() -> schuss::Result<()> {
    // Speed in km/h and steps a minute, spread about each activity's typical values.
    let activities = [("walk", [5.0, 110.0]), ("run", [11.0, 170.0]), ("cycle", [24.0, 80.0])];
    let spread = |row: usize, column: usize| 1.0 + 0.2 * ((row * (7 + 4 * column)) as f64).sin();
    let x =
        Array2::from_shape_fn((600, 2), |(row, column)| activities[row % 3].1[column] * spread(row, column));
    let y: Vec<&str> = (0..600).map(|row| activities[row % 3].0).collect();

    let mut model = Classifier::new(Params { loss: Loss::LogLoss, ..Params::classifier() })?;
    model.fit(&x, &y, None)?;
    let right = model.predict(&x)?.iter().zip(&y).filter(|(predicted, label)| predicted == label).count();
    println!("{right} of {} right after {} epochs", y.len(), model.learner()?.epochs());

    std::env::args().nth(1).map_or(Ok(()), |path| model.save(path))
}
