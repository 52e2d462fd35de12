"""What carries over from call to call: the LLM's notebook, the results of its proposals, and the user's notes."""

import itertools
import re

from tests.llm_server import batch, proposal, replying, serving


def test_the_notebook_survives_a_resume_and_notes_change_while_the_search_runs(study):
    numbers = itertools.count(1)

    def write(request):
        number = next(numbers)
        if number == 2:
            study.file.write_text(study.file.read_text().replace("Early advice", "Later advice"))
        return batch(proposal({"whiten": number / 100}), notebook=f"Page {number}.\n\x1b[2J")

    with serving(replying(write)) as server:
        study.search(server.url, 8, {"baseline_share": 0}, share=1, batch=1, notes="Early advice")
        study.resume(10)
    prompts = [request.prompt for request in server.requests if not request.is_check]
    assert len(prompts) == len(study.rows("notebooks")) == len(study.rows("trials", "source = 'llm'")) > 4
    assert ["Later advice" in prompt for prompt in prompts] == [False, False] + [True] * (len(prompts) - 2)
    for number, prompt in enumerate(prompts[1:], 1):
        assert re.findall(r"Page (\d+)", prompt) == [str(number)]
        assert prompt.count("predicted 50.0") == number
        assert "\x1b" not in prompt
