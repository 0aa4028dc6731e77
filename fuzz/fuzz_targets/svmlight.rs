//! Any bytes give a valid matrix or an error.
#![no_main]

use schuss::{SvmlightOptions, SvmlightReader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = SvmlightOptions { one_based: bytes.len() % 2 == 1, n_features: None };
    if let Ok(table) = SvmlightReader::new(bytes, "input", options).and_then(SvmlightReader::read_all) {
        assert_eq!(table.matrix(table.width.max(1)).unwrap().rows(), table.labels.iter().len());
    }
});
