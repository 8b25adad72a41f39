from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field

from solvers.core.errors import InputError
from solvers.core.estimates import Bounds, Estimate
from solvers.core.labels import LabelIndex, encode
from solvers.core.progress import monitoring, portion, report
from solvers.core.spec import Spec
from solvers.core.tables import Table, TableField
from solvers.core.threads import parallel_map, using_threads

Positive = Annotated[float, Field(gt=0)]


class Box(Spec):
    type: Literal["box"] = "box"
    box: Positive | list[Positive] = 1
    table: TableField | None = None


class Ball(Spec):
    type: Literal["ball"] = "ball"


class Shelf(Spec):
    item: Box | Ball = Field(discriminator="type")


@pytest.mark.parametrize(
    ("item", "pointer"),
    [
        ({"type": "box", "box": -1}, "/item/box"),
        ({"type": "box", "box": [1, -1]}, "/item/box/1"),
        ({"type": "box", "a/b": 1}, "/item/a~1b"),
        ({"type": "box", "table": [{"a": 1}, 2]}, "/item/table/1"),
        ({"type": "box", "table": {"a": [1], "b": []}}, "/item/table"),
        ({"type": "cone"}, "/item/type"),
        ({}, "/item/type"),
    ],
)
def test_a_pointer_leads_to_the_fault_without_union_tags(item, pointer):
    with pytest.raises(InputError) as error:
        Shelf.parse({"item": item})
    assert [fault.pointer for fault in error.value.faults] == [pointer]


def test_numpy_values_and_tuples_stand_for_numbers_and_lists():
    assert Box(box=np.array([1, 2])).box == Box(box=(np.float32(1), 2)).box == [1, 2]


@pytest.mark.parametrize("scale", [1, -1, 10**12])
def test_labels_are_coded_in_order_of_first_appearance(scale):
    column = scale * np.random.default_rng(1).integers(0, 50, 300)
    for form in (column, column.tolist()):
        labels, codes = encode(form)
        assert labels.tolist() == list(dict.fromkeys(column.tolist()))
        assert (labels[codes] == column).all()
        assert (LabelIndex(labels).find(form) == codes).all()


def test_a_number_and_its_text_are_one_label():
    labels, codes = Table.parse({"state": [1, "1", "01", 1.0]}).labels("state")
    assert (labels.tolist(), codes.tolist()) == ([1, "01"], [0, 0, 1, 0])
    assert LabelIndex(labels).find(["1", "x"]).tolist() == [0, -1]


@pytest.mark.parametrize("cell", [True, 1.5, 1e300, None, "", [1]])
def test_other_cells_are_no_labels(cell):
    with pytest.raises(InputError, match="row 2"):
        Table.parse({"state": [1, cell]}).labels("state")


@pytest.mark.parametrize(
    ("cell", "words"), [("1,250", "decimals or thousands"), (10**400, "not a finite")], ids=range(2)
)
def test_a_cell_beside_true_numbers_is_not_guessed_at(cell, words):
    numbers, faults = Table.parse({"cost": [1.5, cell]}).read_numbers("cost")
    assert numbers[0] == 1.5
    assert words in faults[1]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_parallel_map_keeps_order_nests_and_raises(threads):
    with using_threads(threads):
        assert parallel_map(lambda n: sum(parallel_map(abs, range(n))), range(20)) == [
            n * (n - 1) // 2 for n in range(20)
        ]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda n: 1 / (n - 7), range(20))


def test_a_portion_scales_progress():
    seen = []
    with monitoring(lambda *progress: seen.append(progress)), portion(0.5, 1), portion(0, 0.5):
        report(0.5, "inner")
    assert seen == [(0.625, "inner")]


def test_an_interval_from_few_samples_uses_students_t():
    lower, upper = Estimate.of(np.array([0.0, 2.0])), Estimate(value=3, std_error=0)
    bounds = Bounds.between(lower, upper, upper, confidence=0.95, target_width=1, sample_count=2)
    assert bounds.interval == pytest.approx([1 - 12.7062, 3], abs=1e-4)
    assert not bounds.converged
