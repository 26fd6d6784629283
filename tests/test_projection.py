"""The benchmark that lays recorded times out on more cores, on cases worked by hand."""

import pytest

from benchmarks.projection import crossing, lay_out


@pytest.mark.parametrize(
    ("cores", "ends"),
    [
        (1, [5, 10]),  # one thing at a time
        (2, [3, 5.5]),  # two tables share a core for the second of the first update
        (4, [3, 4]),  # both batches are played at once, and the updates wait for each other
    ],
)
def test_tables_share_the_cores_that_the_update_leaves(cores, ends):
    assert lay_out([[2, 2], [2, 2]], [1, 1], cores) == pytest.approx(ends)


def test_a_strength_is_reached_between_the_matches_around_it():
    assert crossing([10, 20, 30], [0.2, 0.4, 0.8], 0.5) == "22 s"
    assert crossing([10, 20, 30], [0.2, 0.4, 0.8], 0.9) == "not reached"
