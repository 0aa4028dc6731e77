//! Scoring, merging, searching, serving, and rows that come in batches.

use ndarray::{Array2, Axis, array, s, stack};
use schuss::{
    Classifier, Dataset, Error, FitOptions, IntoMatrix, Learner, LinearModel, Loss, Params, Penalty,
    PenaltyFunction, Prediction, Regressor, Schedule, Search, Spool, Targets,
};

use crate::support::{assert_close, problem, sparse, weights};

fn values<'a>(x: impl IntoMatrix<'a>, y: &'a [f64]) -> Dataset<'a> {
    Dataset::new(x.into_matrix().unwrap(), Targets::Values { values: y, outputs: 1 }, None).unwrap()
}

fn fitted(params: Params, x: &Array2<f64>, y: &[f64]) -> Regressor {
    let mut model = Regressor::new(params).unwrap();
    model.fit(x, y, None).map(|()| model).unwrap()
}

#[test]
fn the_score_is_r_squared() {
    let (x, y) = problem(200, 4, 0);
    let model = fitted(Params::regressor(), &x, &y);
    let mean = y.iter().sum::<f64>() / 200.0;
    let errors: f64 = model.predict(&x).unwrap().iter().zip(&y).map(|(p, y)| (p - y).powi(2)).sum();
    let expected = 1.0 - errors / y.iter().map(|y| (y - mean).powi(2)).sum::<f64>();
    assert_close(&[model.score(&x, &y, None).unwrap()], &[expected], 1e-12);
    assert!(model.learner().unwrap().gaps()[0] <= 1e-3);
}

#[test]
fn a_served_model_outlives_further_training() {
    let (x, y) = problem(200, 4, 1);
    let mut model = fitted(Params::regressor(), &x, &y);
    let (served, before): (LinearModel, _) = (model.learner().unwrap().model(), model.predict(&x).unwrap());
    model.partial_fit(&x, &[100.0; 200], None).unwrap();
    let predict = || served.predict(&x, Prediction::Score).unwrap();
    let elsewhere = std::thread::scope(|scope| scope.spawn(predict).join().unwrap());
    assert_close(elsewhere.as_slice().unwrap(), before.as_slice().unwrap(), 1e-12);
    assert_ne!(model.predict(&x).unwrap(), before);
}

#[test]
fn merging_takes_the_mean_of_models_with_one_loss() {
    let ((x, y), (other_x, other_y)) = (problem(50, 4, 2), problem(50, 4, 3));
    let sites = [fitted(Params::regressor(), &x, &y), fitted(Params::regressor(), &other_x, &other_y)];
    let [first, second] = sites.each_ref().map(|site| weights(site.learner().unwrap()));
    let expected: Vec<f64> = first.iter().zip(second).map(|(a, b)| 0.25 * a + 0.75 * b).collect();
    let merged = Regressor::merge(&sites.each_ref(), Some(&[1.0, 3.0])).unwrap();
    assert_close(&weights(merged.learner().unwrap()), &expected, 1e-12);

    let counts = fitted(Params { loss: Loss::POISSON, ..Params::regressor() }, &x, &[2.0; 50]);
    let error = Regressor::merge(&[&sites[0], &counts], None).map(drop).unwrap_err();
    assert!(error.to_string().contains("loss"), "{error}");
}

#[test]
fn a_search_refits_with_the_best_alpha() {
    let ((x, y), mut model) = (problem(200, 4, 4), Regressor::new(Params::regressor()).unwrap());
    let choice = model.fit_cv(&x, &y, None, Search { alphas: Some(&[10.0, 1e-4, 0.1]), folds: 4 }).unwrap();
    assert_eq!(choice.alpha, 1e-4);
    let expected = fitted(Params { alpha: Some(1e-4), ..Params::regressor() }, &x, &y);
    assert_close(&weights(model.learner().unwrap()), &weights(expected.learner().unwrap()), 1e-9);
}

#[test]
fn declared_classes_are_all_kept_and_the_only_ones_allowed() {
    let mut model = Classifier::with_classes(Params::classifier(), &[3i64, 1, 2]).unwrap();
    model.partial_fit(&array![[0.0], [1.0]], &[1, 3], None).unwrap();
    assert_eq!(model.classes(), [1, 2, 3]);
    assert!(model.partial_fit(&array![[0.0]], &[4], None).is_err());
}

#[test]
fn a_warm_start_goes_on_from_the_last_fit() {
    let (x, y) = problem(100, 4, 5);
    let params = Params {
        learning_rate: Schedule::Constant,
        shuffle: false,
        tol: None,
        max_iter: 1,
        ..Params::regressor()
    };
    let mut twice = fitted(Params { warm_start: true, ..params.clone() }, &x, &y);
    twice.fit(&x, &y, None).unwrap();
    let longer = fitted(Params { max_iter: 2, ..params }, &x, &y);
    assert_close(&weights(twice.learner().unwrap()), &weights(longer.learner().unwrap()), 1e-9);
}

#[test]
fn each_output_gets_the_model_that_it_would_alone() {
    let (x, y) = problem(100, 4, 6);
    let (first, mut model) = (ndarray::Array1::from(y.clone()), Regressor::new(Params::regressor()).unwrap());
    model.fit_outputs(&x, stack![Axis(1), first, &first * 1e6].view(), None).unwrap();
    let alone = fitted(Params::regressor(), &x, &y).predict(&x).unwrap() * 1e6;
    assert_close(&model.predict_outputs(&x).unwrap().column(1).to_vec(), &alone.to_vec(), 1e-6);
}

/// Allows no weight at all.
#[derive(Debug)]
struct Zero;

impl PenaltyFunction for Zero {
    fn value(&self, _: f64) -> f64 {
        0.0
    }

    fn proximal(&self, _: f64, _: f64) -> f64 {
        0.0
    }
}

#[test]
fn a_stream_can_turn_to_a_custom_penalty() {
    let (x, y) = problem(100, 4, 7);
    for learning_rate in [Schedule::Auto, Schedule::Constant] {
        let (params, data) = (Params { learning_rate, ..Params::regressor() }, values(&x, &y));
        let mut learner = Learner::new(&params, 4, data.outputs(), false).unwrap();
        learner.partial_fit(&data, &mut ()).unwrap();
        learner.set_params(&Params { penalty: Penalty::custom(Zero), ..params }).unwrap();
        learner.partial_fit(&data, &mut ()).unwrap();
        assert_close(
            &weights(&learner)[..4].iter().map(|weight| 1.0 + weight).collect::<Vec<_>>(),
            &[1.0; 4],
            0.02,
        );
    }
}

#[test]
fn a_spool_takes_wider_sparse_batches_and_refuses_wider_dense_ones() {
    let ((mut x, y), params) = (problem(200, 4, 8), Params::regressor());
    x.slice_mut(s![..100, 3]).fill(0.0);
    let (narrow, wide) = (x.slice(s![..100, ..3]).to_owned(), x.slice(s![100.., ..]).to_owned());
    let expected = weights(fitted(params.clone(), &x, &y).learner().unwrap());
    let mut spool = Spool::new(&params, std::env::temp_dir()).unwrap();
    spool.push(&values(&sparse(&narrow), &y[..100])).unwrap();
    spool.push(&values(&sparse(&wide), &y[100..])).unwrap();
    assert_close(&weights(&spool.fit(&params, None, FitOptions::default()).unwrap()), &expected, 1e-6);

    let mut spool = Spool::new(&params, std::env::temp_dir()).unwrap();
    spool.push(&values(&narrow, &y[..100])).unwrap();
    assert!(matches!(spool.push(&values(&wide, &y[100..])), Err(Error::Width { found: 4, expected: 3 })));
}
