//! `cargo bench`: an epoch, a default fit, one row, and parsing. Throughput is in rows, or in bytes for parsing.

use std::fmt::Write;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use schuss::{
    Dataset, FitOptions, Learner, Loss, Matrix, Params, Prediction, Schedule, SvmlightOptions,
    SvmlightReader, Targets,
};

/// Rows, columns, classes, and the entries of each sparse row (0 for dense).
const SHAPES: [(usize, usize, usize, usize); 7] = [
    (200_000, 16, 2, 0),
    (20_000, 784, 2, 0),
    (100_000, 54, 7, 0),
    (10_000, 784, 10, 0),
    (100_000, 47_236, 2, 63),
    (100_000, 1 << 20, 2, 36),
    (15_000, 130_000, 20, 129),
];

struct Problem {
    name: String,
    shape: (usize, usize, usize, usize),
    values: Vec<f64>,
    indptr: Vec<u32>,
    indices: Vec<u32>,
    labels: Vec<u32>,
}

impl Problem {
    /// Each class has its own shift in some of the columns.
    fn new(shape @ (rows, columns, classes, entries): (usize, usize, usize, usize)) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut uniform = || (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64;
        let (mut values, mut indptr, mut indices, mut labels) = (Vec::new(), vec![0], Vec::new(), Vec::new());
        for row in 0..rows {
            let mut stored: Vec<usize> = match entries {
                0 => (0..columns).collect(),
                _ => (0..entries).map(|_| (uniform().powi(3) * columns as f64) as usize).collect(),
            };
            stored.sort_unstable();
            stored.dedup();
            let unit = (stored.len() as f64).sqrt().recip();
            values.extend(
                stored.iter().map(|column| {
                    unit * (uniform() - 0.5 + f64::from(column % classes == row % classes) * 0.2)
                }),
            );
            indices.extend(stored.iter().filter(|_| entries > 0).map(|&column| column as u32));
            indptr.push(indices.len() as u32);
            labels.push((row % classes) as u32);
        }
        let name =
            format!("{} {rows}x{columns}, {classes} classes", if entries == 0 { "dense" } else { "csr" });
        Self { name, shape, values, indptr, indices, labels }
    }

    fn matrix(&self, rows: usize) -> Matrix<'_> {
        let (_, columns, _, entries) = self.shape;
        match entries {
            0 => Matrix::dense(rows, columns, &self.values[..rows * columns]).unwrap(),
            _ => Matrix::csr(columns, &self.indptr[..=rows], &self.indices, &self.values).unwrap(),
        }
    }

    fn data(&self, rows: usize) -> Dataset<'_> {
        Dataset::new(
            self.matrix(rows),
            Targets::Classes { labels: &self.labels[..rows], count: self.shape.2 },
            None,
        )
        .unwrap()
    }

    fn fit(&self, params: &Params) -> Learner {
        Learner::fit(params, &self.data(self.shape.0), FitOptions::default()).unwrap()
    }
}

fn training(criterion: &mut Criterion) {
    for problem in SHAPES.map(Problem::new) {
        let (rows, mut group) = (problem.shape.0 as u64, criterion.benchmark_group(&problem.name));
        group.sample_size(10).throughput(Throughput::Elements(5 * rows));
        for (name, loss) in [("hinge", Loss::Hinge), ("log loss", Loss::LogLoss)] {
            let params = Params {
                loss,
                learning_rate: Schedule::Optimal,
                max_iter: 5,
                tol: None,
                ..Params::classifier()
            };
            group.bench_function(format!("five epochs, {name}"), |bencher| {
                bencher.iter(|| problem.fit(&params))
            });
        }
        group.throughput(Throughput::Elements(rows));
        group.bench_function("default fit", |bencher| bencher.iter(|| problem.fit(&Params::classifier())));
        let mut learner = problem.fit(&Params::classifier());
        group.bench_function("predict all", |bencher| {
            bencher.iter(|| learner.predict(problem.matrix(rows as usize), Prediction::Value))
        });
        group.throughput(Throughput::Elements(1));
        group.bench_function("predict one row", |bencher| {
            bencher.iter(|| learner.predict(problem.matrix(1), Prediction::Value))
        });
        group.bench_function("partial_fit one row", |bencher| {
            bencher.iter(|| learner.partial_fit(&problem.data(1), &mut ()))
        });
    }
}

fn parsing(criterion: &mut Criterion) {
    let (problem, mut text) = (Problem::new((20_000, 47_236, 2, 63)), String::new());
    for (label, ends) in problem.labels.iter().zip(problem.indptr.windows(2)) {
        write!(text, "\n{label}").unwrap();
        (ends[0] as usize..ends[1] as usize)
            .for_each(|at| write!(text, " {}:{:.6}", problem.indices[at], problem.values[at]).unwrap());
    }
    let read = || SvmlightReader::new(text.as_bytes(), "text", SvmlightOptions::default())?.read_all();
    let mut group = criterion.benchmark_group("svmlight");
    group
        .sample_size(10)
        .throughput(Throughput::Bytes(text.len() as u64))
        .bench_function("parse", |bencher| bencher.iter(read));
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(std::time::Duration::from_millis(300)).measurement_time(std::time::Duration::from_secs(1));
    targets = training, parsing
}
criterion_main!(benches);
