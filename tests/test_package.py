import re
import subprocess
import sys
from pathlib import Path

import pytest

from uajax.cli import main

ROOT = Path(__file__).parents[1]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_importing_changes_no_setting_and_loads_no_plotting():
    result = python(
        "import sys, jax; before = dict(jax.config.values); import uajax\n"
        "[getattr(uajax, name) for name in uajax.__all__ if name != 'report']\n"
        "print({k: jax.config.values[k] for k in before} == before,"
        " {'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert result.stdout == "True set()\n", result.stderr


def test_help_does_not_wait_for_jax():
    result = python(
        "import atexit, sys; atexit.register(lambda: print('jax' in sys.modules))\n"
        "from uajax.cli import main; main(['train', '--help'])"
    )
    assert "--max-risk" in result.stdout and result.stdout.endswith("False\n")


@pytest.mark.parametrize("command", ["train", "sweep", "crossval"])
def test_help_shows_ten_flags_before_the_topics(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    before, after = capsys.readouterr().out.split("the flags that most people need:\n")
    first = re.findall(r"^  (--\S+)", after.split("\n\n")[0], re.MULTILINE)
    assert len(first) == 10 and first[:3] == ["--out", "--labels", "--task"]
    assert "--epochs" in after and "--epochs" not in before


def test_imports_go_one_way():
    result = python("from importlinter.cli import lint_imports as f; exit(f(no_cache=True))")
    assert result.returncode == 0, result.stdout


def test_every_public_name_imports():
    result = python(
        "import uajax, uajax.estimators, uajax.layers.linen, uajax.layers.nnx\n"
        "from uajax import *\nprint(callable(fit), 'estimators' in dir())"
    )
    assert result.stdout == "True False\n", result.stderr


def test_what_predicts_imports_nothing_that_trains():
    code = (
        "import sys, uajax, uajax.cli.commands; uajax.load, uajax.predict, uajax.EventAttention;"
        "print(sorted({'flax', 'optax', 'equinox', 'uajax.core.loop'} & set(sys.modules)))"
    )
    assert python(code).stdout.strip() == "[]"
