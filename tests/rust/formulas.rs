//! The losses and penalties, against finite differences and searches.

use schuss::{Loss, LossFunction, Penalty, PenaltyFunction};

#[test]
fn derivatives_match_finite_differences() {
    use Loss::*;
    let epsilon = 0.3;
    let of_classes =
        [Hinge, LogLoss, ModifiedHuber, SquaredHinge, Perceptron].map(|loss| (loss, [-1.0, 1.0]));
    let of_values = [
        SquaredError,
        Huber { epsilon },
        EpsilonInsensitive { epsilon },
        SquaredEpsilonInsensitive { epsilon },
        Quantile { quantile: 0.2 },
    ];
    let of_amounts = [
        (Loss::POISSON, [0.0, 3.0]),
        (Tweedie { power: 1.4 }, [0.0, 3.0]),
        (Loss::GAMMA, [0.5, 3.0]),
        (Tweedie { power: 3.0 }, [0.5, 3.0]),
    ];
    for (loss, targets) in
        of_classes.into_iter().chain(of_values.map(|loss| (loss, [-0.7, 2.0]))).chain(of_amounts)
    {
        for (y, p) in
            targets.into_iter().flat_map(|y| (-30..30).map(move |step| (y, f64::from(step) * 0.113 + 0.01)))
        {
            let slope = (loss.value(y, p + 1e-6) - loss.value(y, p - 1e-6)) / 2e-6;
            assert!(
                (loss.derivative(y, p) - slope).abs() <= 1e-6 * slope.abs().max(1.0),
                "{loss:?} at {y}, {p}"
            );
            assert!(loss.value(y, p) >= 0.0, "{loss:?} at {y}, {p}");
        }
    }
}

#[test]
fn kinks_count_as_violations() {
    assert_eq!((Loss::Hinge.derivative(-1.0, -1.0), Loss::Perceptron.derivative(1.0, 0.0)), (1.0, -1.0));
}

#[test]
fn proximal_steps_minimize_their_problem() {
    for penalty in [Penalty::None, Penalty::L2, Penalty::L1, Penalty::ElasticNet { l1_ratio: 0.3 }] {
        for weight in [-2.0, -0.1, 0.0, 0.4, 1.5] {
            let cost = |w: f64| 0.7 * penalty.value(w) + (w - weight).powi(2) / 2.0;
            let least = (-3000..3000).map(|step| cost(f64::from(step) / 1000.0)).fold(f64::MAX, f64::min);
            assert!(cost(penalty.proximal(weight, 0.7)) <= least + 1e-12, "{penalty:?} at {weight}");
        }
    }
}
