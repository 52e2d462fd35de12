"""What a family's file may declare, and the configurations that follow from it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightbridge.errors import InputError
from nightbridge.search_space.family_file import read_family, read_family_file
from nightbridge.search_space.shape import DataShape
from nightbridge.search_space.space import Space
from tests.families.files import ATTENTION, NORMED, SHRUNK

SHAPE = DataShape("videos", {"vjepa2_a": [4, 24]}, 4, 16, False, 90, 270, 30, 90)
FUNCTIONS = "def fit(train, config): ...\ndef translate(state, tokens, config): ...\n"


def space_with(adjustments=None, **sources):
    return Space(SHAPE, adjustments, [read_family(name, source, "user") for name, source in sources.items()])


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("import torch\n\ndef fit(train config): ...", 3, "invalid syntax"),
        ("x = 1\nreturn x\n", 2, "outside function"),
        ("\ndef fit(train, config): ...", 2, "a family needs"),
        ("class Network: ...\n" + FUNCTIONS, 2, "not both"),
        ("PARAMETERS = {\n'a': {'choices': list(range(3)), 'default': 0}}\n" + FUNCTIONS, 2, "must be a literal"),
        ("PARAMETERS = {\n'a': {'choices': [1], 'default': 1},\n'b': [1, 2]}\n" + FUNCTIONS, 3, "b: write"),
        ("PARAMETERS = {'a': {'choices': [1, 2], 'default': 3}}\n" + FUNCTIONS, 1, "is not in 1|2"),
        ("PARAMETERS = {'a': {'low': 0, 'high': 2, 'log': True, 'default': 1}}\n" + FUNCTIONS, 1, "with log above 0"),
        ("PARAMETERS = {'a': {'low': 0, 'high': 2, 'defualt': 1}}\n" + FUNCTIONS, 1, "unknown key 'defualt'"),
        ("PARAMETERS = {'a': {'choices': [1, None], 'default': 1}}\n" + FUNCTIONS, 1, "all numbers"),
        ("PARAMETERS = {'whiten': {'low': 0, 'high': 1, 'default': 0}}\n" + FUNCTIONS, 1, "Rename yours"),
        (FUNCTIONS + "DEFAULTS = {'lr': 1}", 3, "cannot set"),
        (FUNCTIONS + "USES = ['heads']", 3, "it may name"),
        (FUNCTIONS + "COST = {'fit': '9 ** 9 ** 9'}", 3, "not a formula"),
        (FUNCTIONS + "COST = {'fit': 'inptus * 2'}", 3, "inptus is neither"),
    ],
)
def test_a_mistake_is_reported_with_its_line(source, line, words):
    with pytest.raises(InputError, match=rf"^mine\.py, line {line}: ") as error:
        read_family("mine", source, "user")
    assert words in str(error.value)


def test_reading_a_file_does_not_run_it(tmp_path):
    read_family("mine", f"open({str(tmp_path / 'canary')!r}, 'w')\n{FUNCTIONS}", "llm")
    assert not (tmp_path / "canary").exists()


@given(st.text(max_size=60), st.integers(0, len(SHRUNK)))
def test_any_damage_to_a_file_is_read_or_refused(text, at):
    try:
        space = space_with(mine=SHRUNK[:at] + text + SHRUNK[at + len(text) :])
    except InputError:
        return
    assert space.holds(space.draw(np.random.default_rng(0), family="mine"))


def test_a_file_saved_on_windows_is_the_same_version(tmp_path):
    (tmp_path / "mine.py").write_bytes(b"\xef\xbb\xbf" + SHRUNK.replace("\n", "\r\n").encode())
    assert read_family_file("mine", tmp_path / "mine.py").version == read_family("mine", SHRUNK, "user").version


def test_a_family_is_not_recognised_by_the_names_of_its_parameters():
    own = "PARAMETERS = {'epochs': {'low': 1, 'high': 9, 'default': 3}, 'width': {'choices': ['a'], 'default': 'a'}}\n"
    space = space_with({"width": [32, 64]}, mine=own + FUNCTIONS)
    config = space.validate({"family": "mine", "epochs": 7})
    assert (config["epochs"], config["width"], space.validate({"family": "mlp"})["width"]) == (7, "a", 64)
    assert not space.family_of(config).is_network
    assert space.cost(config).work() == space.cost(config | {"epochs": 1}).work()


def test_a_written_loss_is_one_more_choice_of_its_own_family_alone():
    space = space_with(normed=NORMED, attention=ATTENTION)
    assert [space.validate({"family": name})["loss"] for name in ("normed", "attention")] == ["own", "infonce"]
    assert space.validate({"family": "normed", "loss": "cosine"})["lr"] == 0.03
    with pytest.raises(InputError, match="loss must be one of"):
        space.validate({"family": "mlp", "loss": "own"})


def test_an_edit_makes_a_new_version_and_the_old_one_stays_readable():
    space = space_with(mine=SHRUNK)
    old = space.validate({"family": "mine"})
    space.add(read_family("mine", SHRUNK + "# edited\n", "user"))
    new = space.validate({"family": "mine"})
    assert space.key(old) != space.key(new)
    assert (space.holds(old), space.holds(new), space.family_of(old).source) == (False, True, SHRUNK)


@pytest.mark.parametrize(
    ("base", "idle"),
    [
        ({"steadiness": 0}, {"distil": 1}),
        ({"whiten": 0}, {"whiten_floor": 2}),
        ({"refine": 0}, {"refine_lr": 1e-4}),
        ({"target": "caption_mean"}, {"target": "single"}),
        ({"family": "mlp", "batch": 128}, {"batch": 256}),
        ({"family": "mlp", "start": "scratch"}, {"penalty": 3, "steadiness": 1}),
    ],
)
def test_a_parameter_that_does_nothing_makes_no_new_configuration(base, idle):
    space = Space(SHAPE)
    assert space.key(space.validate(base)) == space.key(space.validate(base | idle))


def test_those_parameters_count_where_they_act():
    space = Space(SHAPE)
    assert space.validate({"steadiness": 1, "distil": 1})["distil"] == 1
    assert space.validate({"family": "cca", "whiten": 0, "whiten_floor": 2})["whiten_floor"] == 2
