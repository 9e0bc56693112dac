"""The game: CartPole, with its physics as parameters."""

import gymnasium


def make(length=0.5, force=10.0):
    env = gymnasium.make("CartPole-v1", max_episode_steps=200)
    physics = env.unwrapped
    physics.length, physics.polemass_length, physics.force_mag = length, physics.masspole * length, force
    return env
