"""Times schuss beside its peers in one run, through Python, and prints Markdown tables.

    python benches/compare.py [SUITE ...] [--simd avx2] [--data FOLDER] [--chart FILE]

The peers other than scikit-learn come with the extra `bench`.
"""

import argparse
import sys
import warnings

import schuss
from suites import calls, data_sets, drift, epochs, exact, models, streams, threads
from suites.measure import chart, print_table
from threadpoolctl import threadpool_limits

SUITES = {
    "epochs": epochs.equal_epochs,
    "options": epochs.options,
    "inputs": epochs.inputs,
    "bandwidth": epochs.bandwidth,
    "threads": threads.two_threads,
    "scaling": epochs.scaling,
    "memory": epochs.memory,
    "hashed": epochs.hashed,
    "default": data_sets.generated,
    "real": data_sets.real,
    "sparse": data_sets.sparse,
    "calls": calls.one_row,
    "batches": calls.batches,
    "drift": drift.progressive,
    "predict": calls.many_rows,
    "models": models.models,
    "exact": exact.exact_peers,
    "files": streams.files,
    "dask": streams.cluster,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--simd", choices=schuss.simd_levels(), default=schuss.simd_levels()[0])
    parser.add_argument(
        "--data", help="a folder with a real_data.py whose load(name) gives X, y, X_test, y_test"
    )
    parser.add_argument("--texts", help="a CSV file with the columns text and label, of two classes")
    parser.add_argument("--chart", help="where to draw the epochs suite")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suites: {sorted(unknown)}")
    if arguments.data:
        sys.path.insert(0, arguments.data)
    schuss.set_simd_level(arguments.simd)
    warnings.simplefilter("ignore")
    for name in arguments.suites or SUITES:
        print(f"\n## {name} ({arguments.simd})\n\n{SUITES[name].__doc__}\n")
        with threadpool_limits(1):
            rows = print_table(SUITES[name](arguments.texts) if name == "sparse" else SUITES[name]())
        if name == "epochs" and arguments.chart:
            chart(rows, arguments.chart)


if __name__ == "__main__":
    main()
