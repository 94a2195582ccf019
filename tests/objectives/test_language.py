"""What may be written after `minimize`, and what is said of the rest."""

import pytest

import knowclust as kc
from knowclust.grammar.formatter import format_program
from knowclust.grammar.source import Source

DATA = {"x": [0, 1, 2, 10, 11, 12], "w": [5, 1, 1, 1, 1, 1], "v": [1, -1, 0, 0, 0, 0], "old": list("aabbbb")}


def solved(rules):
    return kc.compile(f"features x; clusters 2\n{rules}", data=DATA).solve()


@pytest.mark.parametrize(
    ("rules", "place", "words"),
    [
        ("previous old; moved >= 2", "moved >= 2", "write `moved <= 2`"),
        ("previous old; 2 < moved(w)", "2 < moved(w)", "write `moved(w) <= 2`"),
        ("previous old; moved <= 0.2", "0.2", "20%"),
        ("previous old; maximize moved", "moved", "write `minimize moved`"),
        ("previous old; minimize moved(v)", "moved(v)", "row `1`"),
        ("previous old; not moved <= 1", "moved", "as a rule of its own"),
        ("previous old; Pin(0, 1)", "previous old", "number its clusters from 0"),
        ("minimize moved", "moved", 'add `previous "FILE"`'),
        ("moved <= 3", "moved", 'add `previous "FILE"`'),
        ("maximize diameter", "diameter", "write `minimize diameter`"),
        ("minimize sse + smallest(size)", "smallest(size)", "change its sign"),
        ("minimize sse + diameter", "diameter", "put `then`"),
        ("minimize sse * clusters", "sse * clusters", "only by constants"),
        ("minimize sse / 0", "sse / 0", "divides by zero"),
        ("minimize size", "size", "`range(size)`"),
        ("minimize 3", "3", "write a quantity"),
        ("minimize ssse", "ssse", "did you mean `sse`"),
        ("minimize distance", "distance", "at"),
        ("minimize range(3)", "3", "write `range(size)`"),
        ("minimize range(size - k)", "size - k", "`k` cannot be used here"),
        ("minimize range(2 * mean(w))", "2 * mean(w)", "must stand alone"),
        ("largest(size) <= 3", "largest(size) <= 3", "each cluster: size <= 3"),
        ("sse <= 3", "sse <= 3", "write `minimize sse`"),
        ("minimize largest(std(w))", "std(w)", "write `each cluster: std(w) <= N`"),
        ("range(size) >= 1", "range(size) >= 1", "only an upper bound"),
    ],
)
def test_misuse_names_the_place_and_shows_what_to_write(rules, place, words):
    with pytest.raises(kc.Error) as caught:
        solved(rules)
    assert caught.value.diagnostics[0].span.text == place and words in str(caught.value)


def test_a_users_names_hide_the_new_words_and_never_a_whole_old_objective():
    assert solved("let moved = 3; let then = 1; MaxSize(moved * then)").objective == 4
    assert solved("let diameter = 5; Diameter(diameter); minimize diameter").objective == 2
    assert solved("rule Previous(a) { CL(a, 1) }; Previous (0)").labels[:2].tolist() == [0, 1]


def test_names_and_constants_in_an_objective():
    result = solved("let load = sum(w); let price = 3; minimize price * (range(load) + 2) / 2 then sse")
    assert result.status == "optimal" and result.objectives == pytest.approx([3, 110.8])


def test_then_keeps_the_direction_before_it():
    source = "features x; MinSize(2); maximize clusters then smallest(sum(w)) then minimize sse"
    assert kc.compile(source, data=DATA).solve().objectives == pytest.approx([3, 2, 33])


def test_soft_costs_count_against_the_last_objective_at_its_own_default_penalty():
    result = solved("minimize range(size) then largest(sum(w)); soft 3: ML(0, 1) and CL(0, 1)")
    assert result.penalty == 1 and result.objectives == [0, 7 + 3]
    after_moved = solved("previous old; minimize moved; soft: ML(0, 5)")
    assert after_moved.penalty == solved("soft: ML(0, 5)").penalty
    assert after_moved.objectives == pytest.approx([0, after_moved.sse + after_moved.penalty])


def test_a_range_of_lengths_of_time():
    data = {"took": ["0:30", "0:30", "1:00", "0:10"]}
    result = kc.compile("clusters 2; minimize range(sum(took))", data=data).solve()
    assert result.objective == 600 and "0:10:00" in str(result)
    assert kc.compile("clusters 2; range(sum(took)) <= minutes(9)", data=data).check().status == "infeasible"
    with pytest.raises(kc.Error, match="length of time"):
        kc.compile("range(sum(took)) <= 9", data=data)


def test_a_range_for_each_turn_of_a_loop():
    labels = solved("for v in values(old) { range(count(old = v)) <= 0 }").labels
    assert labels[0] != labels[1] and labels[2:].sum() == 2


def test_a_conflict_with_a_range_has_its_arithmetic_and_a_way_out():
    told = str(kc.compile("clusters 3; range(sum(w)) <= 1", data=DATA).check())
    assert "`range(sum(w))` is at least 3" in told and "`range(sum(w)) <= 3` would do" in told


@pytest.mark.parametrize(
    ("backend", "rules"), [("poly", "minimize range(size)"), ("ward", "range(size) <= 1")]
)
def test_a_backend_that_cannot_take_it_says_so(backend, rules):
    with pytest.raises(kc.Error, match=r"range\(size\)"):
        kc.compile(f"features x; clusters 2; {rules}", data=DATA).solve(backend)


def test_the_formatter():
    text = 'PREVIOUS   "a.csv"\nMaximize clusters   THEN minimize sse+2*moved( w )'
    expected = 'previous "a.csv"\nmaximize clusters then minimize sse + 2 * moved(w)\n'
    assert format_program(Source("p.kc", text)) == expected
