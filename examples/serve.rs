//! Serves a saved classifier whose labels are strings, whether Python or Rust trained it:
//! `echo 5,110 | cargo run --example serve -- activity.safetensors`.

use schuss::{Classifier, Matrix};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Classifier::<String>::load(std::env::args().nth(1).ok_or("usage: serve MODEL < ROWS")?)?;
    for line in std::io::stdin().lines() {
        let row = line?.split(',').map(|value| value.trim().parse()).collect::<Result<Vec<f64>, _>>()?;
        println!("{}", model.predict(Matrix::dense(1, row.len(), &row)?)?[0]);
    }
    Ok(())
}
