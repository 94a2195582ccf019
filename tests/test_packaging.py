import tomllib
from pathlib import Path

import knowclust

ROOT = Path(__file__).parent.parent


def test_every_module_of_the_tree_is_listed_and_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    installed, packages = Path(knowclust.__file__).parent, set()
    for package, folder in settings["tool"]["setuptools"]["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            inside = path.relative_to(ROOT / folder)
            if path.suffix in (".py", ".kc", ".lark"):
                packages.add(".".join([package, *inside.parent.parts]))
                assert installed.joinpath(*package.split(".")[1:], inside).exists()
    assert packages == set(settings["tool"]["setuptools"]["packages"])
    assert settings["project"]["version"] == knowclust.__version__
