"""`import nlichain`, from a checkout and from an sdist."""

import subprocess
import sys
import sysconfig
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

import nlichain

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_it_gives_the_version_and_the_public_names_without_torch_or_ray():
    from nlichain import ensembling, search, trainables

    old = {name: getattr(module, name) for module in (search, ensembling, trainables) for name in module.__all__}
    assert old == {name: getattr(nlichain, name) for name in nlichain.__all__}
    assert nlichain.__version__ == version("nlichain")
    assert run(sys.executable, "-c", "import nlichain, sys; print({'torch', 'ray'} & set(sys.modules))") == "set()"


@pytest.mark.parametrize("flags", [[], ["--editable"]])
@pytest.mark.slow
def test_the_sdist_installs(tmp_path, flags):
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", tmp_path, cwd=ROOT)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    place = ["--target", tmp_path / "site", *flags, next((tmp_path / "unpacked").iterdir())]
    run(sys.executable, "-m", "pip", "install", *offline, *place)
    script = f"""
import site, sys
site.addsitedir({str(tmp_path / "site")!r})
sys.path.append({sysconfig.get_path("purelib")!r})  # the libraries, without the checkout that is installed beside them
import nlichain.search.report.page, nlichain.trainables.models.tokens, importlib.resources
assert importlib.resources.files("nlichain.search.report").joinpath("templates/report.html.j2").is_file()
print(nlichain.__version__, nlichain.__file__)
"""
    found, file = run(sys.executable, "-S", "-c", script, cwd=tmp_path).split(maxsplit=1)
    assert (found, Path(file).is_relative_to(tmp_path)) == (nlichain.__version__, True)
