import numpy as np
import pytest

from solvers.core.labels import LabelIndex, encode
from solvers.core.tables import Table


@pytest.mark.parametrize("scale", [1, -1, 10**17])
@pytest.mark.parametrize("kind", [np.int64, object])
def test_an_integer_that_is_no_label_is_not_found(scale, kind):
    labels = [scale * label for label in (5, 0, 9, 2)]
    wanted = [scale * 9, scale * 9 + 1, 3, -7, 2**62, 0, scale * 5]
    found = LabelIndex(np.array(labels, dtype=kind)).find(np.array(wanted))
    assert found.tolist() == [2, -1, -1, -1, -1, 1, 0]


def test_unsigned_labels_keep_every_digit():
    labels = np.array([2**62 + 1, 2**62], dtype=np.uint64)
    assert LabelIndex(labels).find(np.array([2**62, 2**62 + 1])).tolist() == [1, 0]
    assert encode(np.array([2**63 + 1, 4], dtype=np.uint64)).labels.tolist() == [str(2**63 + 1), 4]


def test_rows_of_equal_length_may_differ_in_their_names():
    table = Table.parse([{"a": "x", "b": 1}, {"a": "y", "c": 2}])
    assert table.plain() == {"a": ["x", "y"], "b": [1, None], "c": [None, 2]}
