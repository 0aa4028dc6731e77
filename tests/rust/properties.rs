//! Seeded properties over every rule, layout and instruction set.

use ndarray::{Array2, s};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use schuss::{
    Dataset, FitOptions, IntoMatrix, Learner, Loss, Notes, Outputs, Params, Penalty, Schedule,
    SvmlightOptions, SvmlightReader, Targets,
};

use crate::support::{assert_close, problem, sparse, steady_simd_level, weights};

const ROWS: usize = 70;

#[derive(Debug)]
struct Case {
    params: Params,
    x: Array2<f64>,
    labels: Vec<u32>,
    classes: usize,
    sparse: bool,
}

impl Case {
    fn with_rows<T>(&self, start: usize, end: usize, work: impl FnOnce(&Dataset) -> T) -> T {
        let (rows, csr) = (self.x.slice(s![start..end, ..]), sparse(&self.x));
        let x = if self.sparse { csr.slice_outer(start..end).into_matrix() } else { rows.into_matrix() };
        work(
            &Dataset::new(
                x.unwrap(),
                Targets::Classes { labels: &self.labels[start..end], count: self.classes },
                None,
            )
            .unwrap(),
        )
    }

    fn fit(&self, params: &Params) -> Vec<f64> {
        weights(&self.with_rows(0, ROWS, |data| Learner::fit(params, data, FitOptions::default())).unwrap())
    }

    fn new_stream(&self) -> Learner {
        Learner::new(&self.params, self.x.ncols(), Outputs::Classes(self.classes), self.sparse).unwrap()
    }

    fn feed(&self, learner: &mut Learner, start: usize, end: usize) {
        self.with_rows(start, end, |data| learner.partial_fit(data, &mut ())).unwrap();
    }
}

fn cases() -> impl Strategy<Value = Case> {
    use Schedule::*;
    let losses =
        select(vec![Loss::Hinge, Loss::LogLoss, Loss::Softmax, Loss::ModifiedHuber, Loss::SquaredError]);
    let penalties = select(vec![Penalty::None, Penalty::L2, Penalty::ElasticNet { l1_ratio: 0.5 }]);
    let schedules = select(vec![Auto, Constant, Invscaling, Pa2, Adagrad, Ftrl]);
    let shapes = (select(vec![3, 17, 110]), select(vec![2, 3, 10]), any::<bool>());
    (losses, penalties, schedules, shapes, any::<bool>(), 0..100u64).prop_map(
        |(loss, penalty, schedule, (columns, classes, sparse), average, seed)| {
            let (x, signal) = problem(ROWS, columns, seed);
            let params = Params {
                loss: if schedule == Pa2 { Loss::Hinge } else { loss },
                penalty,
                learning_rate: schedule,
                average: (average && matches!(schedule, Constant | Invscaling | Pa2)).then_some(9),
                alpha: Some(0.01),
                max_iter: 2,
                tol: None,
                shuffle: false,
                ..Params::classifier()
            };
            Case {
                params,
                x,
                labels: signal.iter().map(|value| (value.abs() * 20.0) as u32 % classes as u32).collect(),
                classes,
                sparse,
            }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_instruction_set_agrees(case in cases()) {
        let _turn = steady_simd_level();
        let at = |level: &&str| schuss::set_simd_level(level).map(|()| case.fit(&case.params)).unwrap();
        let models: Vec<_> = schuss::simd_levels().iter().rev().map(at).collect();
        models.iter().for_each(|model| assert_close(model, &models[0], 1e-9));
    }

    #[test]
    fn cuts_and_files_change_no_bit(case in cases(), cut in 1..ROWS) {
        let _turn = steady_simd_level();
        let (mut whole, mut first) = (case.new_stream(), case.new_stream());
        case.feed(&mut whole, 0, ROWS);
        case.feed(&mut first, 0, cut);
        let mut resumed = Learner::from_bytes(&first.to_bytes(&Notes::default()).unwrap()).unwrap().0;
        case.feed(&mut resumed, cut, ROWS);
        prop_assert_eq!(weights(&resumed), weights(&whole));
    }

    #[test]
    fn dense_equals_sparse_without_intercept_or_l1(mut case in cases()) {
        let params = Params { fit_intercept: false, penalty: Penalty::L2, learning_rate: Schedule::Invscaling, ..case.params.clone() };
        let first = case.fit(&params);
        case.sparse ^= true;
        assert_close(&case.fit(&params), &first, 1e-9);
    }

    #[test]
    fn a_file_with_a_flipped_bit_is_refused_or_the_same(case in cases(), position in any::<prop::sample::Index>(), bit in 0..8u8) {
        let mut learner = case.new_stream();
        case.feed(&mut learner, 0, ROWS);
        let mut bytes = learner.to_bytes(&Notes::default()).unwrap();
        *position.get_mut(&mut bytes) ^= 1u8 << bit;
        prop_assert!(Learner::from_bytes(&bytes).map_or(true, |(loaded, _)| weights(&loaded) == weights(&learner)));
    }

    #[test]
    fn any_text_gives_a_valid_matrix_or_an_error(text in "([-+0-9.e,: \t#]|qid:|\r\n|\n| [0-9]:[0-9]){0,30}") {
        if let Ok(table) = SvmlightReader::new(text.as_bytes(), "text", SvmlightOptions::default()).unwrap().read_all() {
            prop_assert_eq!(table.matrix(table.width.max(1)).unwrap().rows(), table.labels.iter().len());
        }
    }
}
