from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mgce_ray.rollouts.failures import Failure
from mgce_ray.rollouts.player import TaskResult
from mgce_ray.rollouts.schedule import Schedule


@given(st.lists(st.integers(1, 50), max_size=30), st.sets(st.integers(0, 29)), st.integers(1, 4))
def test_every_item_is_answered_once_and_only_killers_fail(sizes, killers, workers):
    items, answers = [[number, size] for number, size in enumerate(sizes)], []
    schedule = Schedule(items, lambda item, value: answers.append((item[0], value)), lambda item: ("kind", item[1]))
    while schedule:
        task = schedule.next_task(workers)
        if any(number in killers for number, _ in task):
            schedule.lose(task)
        else:
            schedule.finish(task, TaskResult(["done"] * len(task), [size / 1000 for _, size in task]))
    assert sorted(number for number, _ in answers) == list(range(len(sizes)))
    assert all(isinstance(value, Failure) == (number in killers) for number, value in answers)


def test_a_task_holds_about_a_second_of_work():
    schedule = Schedule([[n] for n in range(100)], print, lambda item: ("kind", 1), rates={"kind": 0.125})
    assert len(schedule.next_task(workers=2)) == 8


def places_built(building_seconds, places=3, workers=2):
    """Workers take turns at 5 seconds of work for each place. Returns the places that each built, in order."""
    items = [[place] for place in range(places) for _ in range(20)]
    schedule = Schedule(
        items,
        lambda item, value: None,
        lambda item: ("kind", 1),
        {"kind": 0.25},
        place=lambda item: item[0],
        building_seconds=lambda item: building_seconds,
    )
    built = [[None] for _ in range(workers)]
    while schedule:
        for own in built:
            for [place] in schedule.next_task(workers, own[-1], Counter(o[-1] for o in built if o is not own)):
                own += [place] * (place != own[-1])
    return [own[1:] for own in built]


def test_a_place_is_built_a_second_time_only_if_that_repays():
    assert places_built(building_seconds=3) == [[0, 2], [1]]
    assert places_built(building_seconds=0.1) == [[0, 2], [1, 2]]
    assert places_built(building_seconds=0.1, places=1, workers=3) == [[0]] * 3


def test_lost_items_go_out_after_all_others():
    schedule = Schedule([[n] for n in range(3)], print, lambda item: ("kind", 1))
    schedule.lose(schedule.next_task(2))
    assert [schedule.next_task(2, None, {None: 1}) for _ in range(3)] == [[[1]], [[2]], [[0]]]
