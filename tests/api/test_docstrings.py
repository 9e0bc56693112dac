"""Every public function documents each argument and has an example, and the examples run."""

import doctest
import inspect
import re
import typing

import pytest

import mgce_ray
from mgce_ray import battle, datasets

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module, names in [
        (mgce_ray, mgce_ray.__all__),
        (battle, battle.__all__),
        (datasets, ["make_scores", "make_battles"]),
    ]
    for name in names
    if inspect.isfunction(value := getattr(module, name))
}
# These need a Ray of their own or a cluster, so the tests of serving and of clusters run their examples.
RUN_ELSEWHERE = {"mgce_ray.serve", "mgce_ray.connect", "mgce_ray.submit"}
TAKES_THE_GAMES_PARAMETERS = {"mgce_ray.parallel_env"}


@pytest.mark.parametrize("name", PUBLIC)
def test_each_argument_is_explicit_typed_and_documented(name):
    signature, text = inspect.signature(PUBLIC[name]), inspect.getdoc(PUBLIC[name])
    documented = re.findall(r"^    \*{0,2}(\w+):", text.partition("Args:")[2].split("\n\n")[0], re.MULTILINE)
    assert documented == list(signature.parameters)
    assert typing.get_type_hints(inspect.unwrap(PUBLIC[name])).keys() == {*signature.parameters, "return"}
    has_hidden_options = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    assert has_hidden_options == (name in TAKES_THE_GAMES_PARAMETERS)
    assert ">>>" in text and re.search("^(Returns|Yields):", text, re.MULTILINE)


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - RUN_ELSEWHERE))
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {"__name__": "__main__"}, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert result.attempted and not result.failed
