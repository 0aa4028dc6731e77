//! Any bytes give a usable model or an error, even with a forged checksum. Seed it with tests/fixtures/v1.
#![no_main]

use safetensors::SafeTensors;
use schuss::{Dataset, Learner, Matrix, Outputs, Prediction, Targets};

/// The same file with a checksum that matches, so that the checks behind it are reached.
fn forged(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut metadata = SafeTensors::read_metadata(bytes).ok()?.1.metadata().clone()?;
    let mut tensors = SafeTensors::deserialize(bytes).ok()?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let parts = tensors.iter().flat_map(|(name, tensor)| [name.as_bytes(), tensor.data()]);
    let content: Vec<u8> =
        [metadata.get("header")?.as_bytes()].into_iter().chain(parts).flatten().copied().collect();
    metadata.insert("crc32".to_owned(), format!("{:08x}", crc32fast::hash(&content)));
    safetensors::serialize(tensors, Some(metadata)).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((mut learner, _)) = Learner::from_bytes(&forged(bytes).unwrap_or_else(|| bytes.to_vec())) else {
        return;
    };
    let (row, values) = (vec![1.0; learner.columns()], vec![1.0; learner.outputs().models()]);
    let x = Matrix::dense(1, row.len(), &row).unwrap();
    learner.predict(x.clone(), Prediction::Value).unwrap();
    let targets = match learner.outputs() {
        Outputs::Classes(count) => Targets::Classes { labels: &[0], count },
        Outputs::Values(outputs) => Targets::Values { values: &values, outputs },
        _ => Targets::None,
    };
    let _may_be_refused = learner.partial_fit(&Dataset::new(x, targets, None).unwrap(), &mut ());
});
