import gc
import os
import tempfile

import jax
import jaxlib
import pytest
from hypothesis import HealthCheck, settings
from jaxtyping import install_import_hook

import uajax
from tests import browsers
from tests.helpers import SHARED, TINY
from uajax.data.formats.physionet import write_physionet

install_import_hook(
    [
        f"uajax.{name}"
        for name in (
            "ops",
            "models",
            "core.objective",
            "core.prediction",
            "core.sampling",
            "uncertainty",
        )
    ],
    "tests.helpers.shapes_only",
)
# The models here are tiny, so compiling is nearly all of the time. XLA aborts on a flag that it
# lacks, so these are for the release that they were tried with.
if jaxlib.__version__ == "0.10.2":
    _QUICK_TO_COMPILE = [
        "--xla_cpu_opt_preset=FAST_COMPILE",
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_cpu_parallel_codegen_split_count=1",
        "--xla_disable_hlo_passes=simplify-while-loops,while-loop-invariant-code-motion",
    ]
    os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK_TO_COMPILE))
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", True)
# Tracing makes many small objects, and notes where each operation was written.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
# The workers and the processes that tests start share what they compile, for this session alone.
_compiled = tempfile.TemporaryDirectory()
jax.config.update(
    "jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _compiled.name)
)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# For the processes that start from here. Idle threads of BLAS would spin beside the other worker.
os.environ.update(
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0",
    OPENBLAS_NUM_THREADS="1",
    OMP_NUM_THREADS="1",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A worker takes a whole file, or the files of a line here, which use the same runs and programs.
# The slowest come first, so that the workers end together.
_SLOWEST = [
    "models/test_events report/",
    "runs/test_pipeline cli/ runs/test_environments studies/ runs/test_storage",
    "models/test_event_options test_estimators core/test_devices",
    "runs/test_outcomes",
    "test_docs models/test_pure_fit",
    "runs/test_shards",
    "models/test_models",
    "core/test_modules",
    "runs/test_survival",
    "test_promises",
    "runs/test_scoring",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def line(item):
        name = item.nodeid.removeprefix("tests/")
        found = (n for n, own in enumerate(_SLOWEST) if name.startswith(tuple(own.split())))
        return next(found, len(_SLOWEST) + name.startswith("data/"))

    items.sort(key=line)
    for item in items:
        group = line(item) if line(item) < len(_SLOWEST) else item.path.stem
        item.add_marker(pytest.mark.xdist_group(str(group)))


@pytest.fixture
def strict_dtypes():
    """For all that does not train: Optax's Adam mixes integers and floats."""
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture
def exact_products():
    """For comparing an op with a reference. On a GPU both would otherwise round to TF32."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Commands run in subprocesses must not fill the user's compilation cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def physionet():
    folder = SHARED / "physionet2012"
    if not folder.is_dir():
        pytest.skip("needs PhysioNet 2012 in ../shared/data/physionet2012")
    return folder


@pytest.fixture(scope="session")
def cohort():
    return uajax.data.simulate(240, seed=3)[0]


@pytest.fixture(scope="session")
def unseen():
    return uajax.data.simulate(90, seed=4)[0]


@pytest.fixture(scope="session")
def files(tmp_path_factory, cohort, unseen):
    """The two cohorts as `set-a` and `set-b`, with their outcomes."""
    folder = tmp_path_factory.mktemp("data")
    for letter, data in (("a", cohort), ("b", unseen)):
        write_physionet(data, folder / f"set-{letter}", folder / f"Outcomes-{letter}.txt")
    return folder


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory, cohort):
    folder = tmp_path_factory.mktemp("run")
    uajax.train(cohort, TINY, out=folder, progress=False)
    return folder


@pytest.fixture(scope="session")
def run(run_folder):
    return uajax.load(run_folder)


@pytest.fixture(scope="session")
def event_run():
    """The default model."""
    data = uajax.data.simulate(1500, seed=5)[0]
    return uajax.train(data, progress=False)


@pytest.fixture(scope="session")
def _browsers():
    started = {}
    yield started
    for browser in started.values():
        browser.quit()


@pytest.fixture
def visit(request, _browsers):
    """Opens a page in Chromium, or in the browser that an indirect parameter names."""
    name = getattr(request, "param", "chromium")
    if name not in _browsers:
        _browsers[name] = browsers.start(name)
    page = browsers.Page(_browsers[name])
    yield lambda path, address="": page.open(path.as_uri() + address)
    page.leave()
