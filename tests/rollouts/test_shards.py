from hypothesis import given
from hypothesis import strategies as st

from mgce_ray.core.cells import expand
from mgce_ray.core.study import Study
from mgce_ray.rollouts.shards import FEW_EPISODES, block_of, cover

[CELL] = expand(Study.model_validate({"scenarios": {"s": {"game": "toys:Toy"}}, "strategies": {"a": "random"}}))


@given(st.integers(1, 300), st.lists(st.integers(0, 300), unique=True, max_size=8).map(sorted))
def test_a_cover_has_each_episode_once_and_keeps_every_held_block(episodes, cuts):
    held = [range(start, stop) for start, stop in zip(cuts[::2], cuts[1::2], strict=False)]
    blocks = [shard.episodes for shard in cover(CELL, "", range(episodes), 50, held, FEW_EPISODES)]
    assert [episode for block in blocks for episode in block] == list(range(episodes))
    assert all(block in blocks for block in held if block.stop <= episodes)


@given(st.integers(1, 200), st.sampled_from([1, 4, 12, 50]))
def test_an_episodes_block_is_its_shard_in_a_new_folder(episodes, batch):
    for shard in cover(CELL, "", range(episodes), batch, first=FEW_EPISODES):
        assert {block_of(CELL, episode, episodes, batch) for episode in shard.episodes} == {shard.episodes}
