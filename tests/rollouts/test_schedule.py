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
