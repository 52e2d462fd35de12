"""Whatever a reply holds, reading it gives rows that can be stored, and only configurations inside the space."""

import json

from hypothesis import given
from hypothesis import strategies as st

from nightbridge.llm.parser import ProposalParser
from nightbridge.llm.replies import read_reply
from nightbridge.search_space.space import Space
from tests.llm_server import proposal
from tests.report.runs import SHAPE

SPACE = Space(SHAPE)
BASE = SPACE.validate({"family": "mlp", "lr": 0.002})
PARSER = ProposalParser(SPACE, {7: BASE}.get)

plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(SPACE.families)
anything = st.recursive(plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner))
changes = st.dictionaries(st.sampled_from(list(SPACE.parameters)), plain, max_size=2)
shaped = st.fixed_dictionaries(
    {
        "hypothesis": st.text(),
        "base": st.sampled_from([None, 7]) | plain,
        "changes": changes | anything,
        "predicted": plain,
    }
)


@given(st.text() | st.lists(shaped | anything, max_size=5).map(lambda listed: json.dumps({"proposals": listed})))
def test_any_reply_is_read_without_harm(reply):
    found = PARSER.read(read_reply(reply).proposals)
    for each in found:
        assert SPACE.holds(each.config) if each.status == "waiting" else each.reason.encode()
        assert each.predicted is None or 0 <= each.predicted <= 1
        assert b"\x1b" not in (each.hypothesis or "").encode()


def test_changes_apply_to_the_base_and_repeats_are_told_why():
    twice, idle = proposal({"depth": 2}, 7, predicted=61.5), proposal({"gamma": 1}, 7)
    new, again, same, lost = PARSER.read([twice, twice, idle, proposal({}, 8)], {SPACE.key(BASE)})
    assert (new.config, new.predicted) == (BASE | {"depth": 2}, 0.615)
    assert again.status == same.status == "repeated"
    assert "gamma cannot apply" in same.reason
    assert lost.status == "invalid"
