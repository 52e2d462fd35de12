from benchmarks.soak import soak


def test_a_short_soak(tmp_path):
    """`soak` itself asserts that nothing was lost, doubled, mislabelled, left running or overspent."""
    result = soak(tmp_path, 25, pause=3, cap=100_000)
    assert result["kills"]["coordinator"] >= 1
    assert result["kills"]["worker"] >= 1
    assert result["reads"] > 1
