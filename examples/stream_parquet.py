"""Trains on a Parquet file, a batch at a time."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from schuss import SGDClassifier
from sklearn.datasets import load_wine

wine = load_wine(as_frame=True)
with tempfile.TemporaryDirectory() as folder:
    wine.frame.to_parquet(Path(folder) / "wine.parquet")

    with pq.ParquetFile(Path(folder) / "wine.parquet") as file:
        frames = (batch.to_pandas() for batch in file.iter_batches(batch_size=50))
        model = SGDClassifier().fit_stream(
            (frame.drop(columns="target"), frame["target"]) for frame in frames
        )

print(f"accuracy {model.score(wine.data, wine.target):.2f}")
