//! What a Rust user does with the estimators.

use std::ops::ControlFlow;

use ndarray::{Array2, ShapeBuilder, array, s};
use schuss::{
    Classifier, Dataset, Epoch, Error, FitOptions, Learner, Loss, LossFunction, Matrix, Monitor, OneClassSvm,
    Params, Penalty, PenaltyFunction, Regressor, Result, Schedule, Targets,
};

use crate::support::{assert_close, problem, sparse, steady_simd_level, weights};

fn regress<'a>(params: &Params, x: impl schuss::IntoMatrix<'a>, y: &[f64]) -> Vec<f64> {
    let mut model = Regressor::new(params.clone()).unwrap();
    model.fit(x, y, None).unwrap();
    weights(model.learner().unwrap())
}

#[test]
fn every_kind_of_matrix_finds_the_signal() {
    let ((x, y), params) = (problem(500, 4, 0), Params::regressor());
    let mut by_columns = Array2::zeros((500, 4).f());
    by_columns.assign(&x);
    let csr = sparse(&x);
    let narrow: sprs::CsMatI<f32, i32, i64> = csr.map(|&value| value as f32).to_other_types();
    for found in [
        regress(&params, &x, &y),
        regress(&params, by_columns.view(), &y),
        regress(&params, &x.mapv(|value| value as f32), &y),
        regress(&params, &csr, &y),
        regress(&params, &narrow, &y),
        regress(&params, csr.slice_outer(100..), &y[100..]),
    ] {
        assert_close(&found, &[2.0, 0.0, 0.0, -1.0, 0.0], 0.01);
    }
    assert!(matches!(Regressor::new(params).unwrap().fit(&csr.to_csc(), &y, None), Err(Error::Structure(_))));
}

/// Presents a built-in formula as one's own.
#[derive(Debug)]
struct Own<T>(T);

impl LossFunction for Own<Loss> {
    fn value(&self, y: f64, p: f64) -> f64 {
        self.0.value(y, p)
    }

    fn derivative(&self, y: f64, p: f64) -> f64 {
        self.0.derivative(y, p)
    }
}

impl PenaltyFunction for Own<Penalty> {
    fn value(&self, weight: f64) -> f64 {
        self.0.value(weight)
    }

    fn proximal(&self, weight: f64, strength: f64) -> f64 {
        self.0.proximal(weight, strength)
    }
}

#[test]
fn a_custom_loss_trains_as_its_built_in_twin() {
    let ((x, y), huber) = (problem(300, 4, 1), Loss::Huber { epsilon: 0.02 });
    for (learning_rate, tolerance) in [(Schedule::Constant, 1e-12), (Schedule::Auto, 1e-3)] {
        let params = Params { loss: huber.clone(), learning_rate, ..Params::regressor() };
        let custom = Params { loss: Loss::custom(Own(huber.clone())), ..params.clone() };
        assert_close(&regress(&custom, &x, &y), &regress(&params, &x, &y), tolerance);
    }
}

#[test]
fn a_custom_loss_with_a_kink_is_checked_too() {
    let (x, y) = problem(300, 4, 1);
    for loss in [Loss::Quantile { quantile: 0.3 }, Loss::EpsilonInsensitive { epsilon: 0.01 }] {
        let params =
            Params { loss: Loss::custom(Own(loss.clone())), alpha: Some(1e-4), ..Params::regressor() };
        let mut model = Regressor::new(params.clone()).unwrap();
        model.fit(&x, &y, None).unwrap();
        assert_eq!(model.learner().unwrap().warnings(), []);
        assert_close(&weights(model.learner().unwrap()), &regress(&Params { loss, ..params }, &x, &y), 0.005);
    }
}

#[test]
fn a_custom_penalty_reaches_the_optimum_of_its_built_in_twin() {
    let (x, y) = problem(1000, 4, 2);
    let params = Params { penalty: Penalty::L2, alpha: Some(0.03), ..Params::regressor() };
    let custom = Params {
        penalty: Penalty::custom(Own(Penalty::L2)),
        learning_rate: Schedule::Adaptive,
        tol: Some(1e-6),
        ..params.clone()
    };
    assert_close(&regress(&custom, &x, &y), &regress(&params, &x, &y), 0.01);
    assert_close(&regress(&custom, &sparse(&x), &y), &regress(&params, &x, &y), 0.02);
}

#[test]
fn a_stream_gains_classes_and_survives_a_file() {
    let _turn = steady_simd_level();
    let (x, signal) = problem(3000, 3, 3);
    let label = |(row, &value): (usize, &f64)| {
        if value > 0.3 {
            "high"
        } else if value > -0.3 || row < 500 {
            "mid"
        } else {
            "low"
        }
    };
    let y: Vec<String> = signal.iter().enumerate().map(label).map(String::from).collect();
    let mut model = Classifier::new(Params { loss: Loss::Softmax, ..Params::classifier() }).unwrap();
    model.partial_fit(x.slice(s![..500, ..]), &y[..500], None).unwrap();
    assert_eq!(model.classes(), ["high", "mid"]);
    model.partial_fit(x.slice(s![500.., ..]), &y[500..], None).unwrap();
    assert_eq!(
        model.predict(&array![[0.4, 0.0, 0.0], [0.0, 0.0, 0.0], [-0.4, 0.0, 0.0]]).unwrap(),
        ["high", "mid", "low"]
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    model.save(file.path()).unwrap();
    assert_eq!(
        Classifier::<String>::load(file.path()).unwrap().predict_proba(&x).unwrap(),
        model.predict_proba(&x).unwrap()
    );
    assert!(Classifier::<i64>::load(file.path()).is_err() && Regressor::load(file.path()).is_err());
}

#[test]
fn version_1_files_from_python_open() {
    let path = |name: &str| format!("{}/tests/fixtures/v1/{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
    assert_eq!(Classifier::<String>::load(path("default_stream")).unwrap().classes(), ["ant", "bee", "cat"]);
    assert_eq!(
        Regressor::load(path("averaged_l1")).unwrap().learner().unwrap().schedule(),
        Schedule::Invscaling
    );
    assert_eq!(OneClassSvm::load(path("one_class")).unwrap().learner().unwrap().columns(), 4);
}

#[test]
fn errors_carry_their_values() {
    let mut model = Regressor::new(Params::regressor()).unwrap();
    assert!(matches!(model.predict(&array![[1.0]]), Err(Error::NotFitted)));
    assert!(matches!(
        model.fit(&array![[1.0, f64::NAN]], &[1.0], None),
        Err(Error::Value { row: 0, column: 1, .. })
    ));
    assert!(matches!(
        model.fit(&array![[1.0]], &[1.0, 2.0], None),
        Err(Error::Length { found: 2, expected: 1, .. })
    ));
    assert!(matches!(model.fit(&array![[1.0]], &[1.0], Some(&[-1.0])), Err(Error::Weight { row: 0, .. })));
    model.fit(&array![[1.0], [2.0]], &[1.0, 2.0], None).unwrap();
    assert!(matches!(model.predict(&array![[1.0, 2.0]]), Err(Error::Width { found: 2, expected: 1 })));
    assert!(matches!(
        Regressor::new(Params { alpha: Some(-1.0), ..Params::regressor() }),
        Err(Error::Parameter { name: "alpha", .. })
    ));
}

/// Gives up once it has been called this often.
struct Impatient(usize);

impl Monitor for Impatient {
    fn rows_done(&mut self, _: usize) -> Result<()> {
        self.0 = self.0.checked_sub(1).ok_or(Error::Interrupted)?;
        Ok(())
    }

    fn epoch_done(&mut self, _: &Epoch, snapshot: &dyn Fn() -> Result<Learner>) -> Result<ControlFlow<()>> {
        Ok(if snapshot()?.epochs() == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

#[test]
fn an_interrupted_sparse_batch_is_undone_rounds_and_all() {
    let _turn = steady_simd_level();
    let (indptr, y): (Vec<u32>, Vec<f64>) =
        ((0..=400).map(|row| 2 * row).collect(), (0..400).map(|row| f64::from(row % 7)).collect());
    let indices: Vec<u32> = (0..400).flat_map(|row| [0, 1 + row * 37 % 300]).collect();
    // Values this large make even a small batch one that is watched, and saved beforehand.
    let values: Vec<f64> = (0..800).map(|entry| 1e25 * (1000.0 + f64::from(entry % 11))).collect();
    let data = |rows: usize| {
        Dataset::new(
            Matrix::csr(1 << 14, &indptr[..=rows], &indices, &values).unwrap(),
            Targets::Values { values: &y[..rows], outputs: 1 },
            None,
        )
        .unwrap()
    };

    let [mut interrupted, mut steady] = [(); 2].map(|()| {
        let mut learner = Learner::new(&Params::regressor(), 1 << 14, data(1).outputs(), true).unwrap();
        learner.partial_fit(&data(40), &mut ()).map(|()| learner).unwrap()
    });
    assert!(matches!(interrupted.partial_fit(&data(400), &mut Impatient(0)), Err(Error::Interrupted)));
    interrupted.partial_fit(&data(400), &mut ()).and(steady.partial_fit(&data(400), &mut ())).unwrap();
    assert_eq!(weights(&interrupted), weights(&steady));

    let options = FitOptions { monitor: Some(&mut Impatient(usize::MAX)), ..FitOptions::default() };
    assert_eq!(Learner::fit(&Params::regressor(), &data(400), options).unwrap().epochs(), 2);
}

#[test]
#[ignore = "reads 10 GB of untouched memory; run with --release"]
fn offsets_hold_beyond_two_to_the_31_entries() {
    // The first row stores 2³¹ explicit zeros, in pages that are never written.
    let stored = (1 << 31) + 2;
    let (mut indices, mut values) = (vec![0u32; stored], vec![0u8; stored]);
    (indices[stored - 1], values[stored - 2], values[stored - 1]) = (1, 3, 4);
    let indptr = [0, 1 << 31, stored as u64];
    let learner =
        Learner::from_weights(&Params::regressor(), schuss::Outputs::Values(1), &[10.0, 1.0], &[0.0])
            .unwrap();
    let mut score = [0.0];
    learner
        .predict_into(
            &Matrix::csr(2, &indptr, &indices, &values).unwrap(),
            Some(&[1]),
            schuss::Prediction::Score,
            &mut score,
            |s| s,
        )
        .unwrap();
    assert_eq!(score, [34.0]);
}
