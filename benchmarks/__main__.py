import argparse
import os
import platform
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import (
    admission,
    budgets,
    data,
    explanation,
    fingerprints,
    fitting,
    http_serving,
    operations,
    quality,
    raw_tables,
    reported_scores,
    scikit_learn_tests,
    search,
    serving,
    text_columns,
)

SUITES = {
    "fit": fitting.compare_held_out_cases,
    "fit-tuned-on": fitting.compare_tuning_cases,
    "fit-large": fitting.compare_large_cases,
    "covtype": fitting.measure_covtype,
    "budget": budgets.measure_scaling,
    "budget-accuracy": budgets.compare_accuracy,
    "variants": fitting.compare_variants,
    "linear": fitting.compare_linear_models,
    "formulations": fitting.compare_formulations,
    "growth": fitting.measure_scaling,
    "memory": fitting.measure_memory,
    "exactness": quality.measure_exactness,
    "agreement": quality.compare_objectives,
    "probabilities": quality.compare_probabilities,
    "text": quality.compare_text_labels,
    "remote": serving.compare_sdk_training,
    "serve": serving.compare_latency,
    "http": http_serving.compare_throughput,
    "explain": explanation.compare_explanations,
    "drift": explanation.measure_drift_detection,
    "latency-under-load": http_serving.measure_latency_under_load,
    "admission": admission.measure_peak_memory,
    "overload": serving.run_overload_test,
    "files": operations.measure_file_reading,
    "verbs": operations.measure_rpcs,
    "registry": operations.measure_registry,
    "dask": search.measure_dask_scaling,
    "soak": serving.run_soak_test,
    "search": search.compare_speed,
    "tables": search.compare_accuracy,
    "raw-tables": raw_tables.compare_tuning_tables,
    "new-tables": raw_tables.compare_held_out_tables,
    "reported": reported_scores.compare_reported_scores,
    "table-speed": raw_tables.measure_speed,
    "pixels": raw_tables.compare_pixel_tables,
    "texts": text_columns.compare_text,
    "embeddings": text_columns.compare_embeddings,
    "scikit-learn-tests": scikit_learn_tests.run_tests,
    "fingerprints": fingerprints.print_fingerprints,
}
PACKAGES = {"svmd", "numba", "scikit-learn", "scikit-learn-intelex", "scikit_learn_intelex", "onnxruntime", "grpcio"}

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("suites", nargs="*", default=["fit"], help=", ".join(SUITES))
parser.add_argument(
    "--data",
    type=Path,
    default=data.directory,
    help="a directory of NAME.train.svm and NAME.test.svm files, compressed or not",
)
parser.add_argument("--download", action="store_true", help="first download the data sets from LIBSVM's site")
arguments = parser.parse_args()
data.directory = arguments.data
if arguments.download:
    data.download_datasets()
print(
    platform.machine(),
    f"{os.cpu_count()} cores;",
    *sorted({f"{package.name} {package.version}" for package in distributions() if package.name in PACKAGES}),
)
for name in arguments.suites:
    print(f"\n## {name}\n")
    SUITES[name]()
