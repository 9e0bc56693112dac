"""Max-plus message passing (Kok and Vlassis, 2006), which finds the best joint action on a coordination graph."""

import numpy as np

from mgce_ray.games.rng import kernel

ITERATIONS = 8  # as in Böhmer et al., 2020


@kernel
def max_plus(utilities: np.ndarray, payoffs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[row, agent] actions, from [row, agent, action] utilities and [row, edge, action, action] payoffs.

    Messages need not converge on a graph with cycles, so the best joint action seen is kept.
    """
    rows, agents, actions = utilities.shape
    best, choice = np.zeros((rows, agents), np.int64), np.zeros(agents, np.int64)
    beliefs, messages = np.empty((agents, actions)), np.empty((len(edges), 2, actions))
    sent = np.empty_like(messages)
    for row in range(rows):
        messages[:], beliefs[:], best_value = 0.0, utilities[row], -np.inf
        for _ in range(ITERATIONS):
            _send(beliefs, messages, payoffs[row], edges, sent)
            messages, sent = sent, messages
            beliefs[:] = utilities[row]
            for edge in range(len(edges)):
                for action in range(actions):
                    beliefs[edges[edge, 0], action] += messages[edge, 0, action]
                    beliefs[edges[edge, 1], action] += messages[edge, 1, action]
            value = 0.0
            for agent in range(agents):
                choice[agent] = beliefs[agent].argmax()
                value += utilities[row, agent, choice[agent]]
            for edge in range(len(edges)):
                value += payoffs[row, edge, choice[edges[edge, 0]], choice[edges[edge, 1]]]
            if value == best_value:
                break
            if value > best_value:
                best[row], best_value = choice, value
    return best


@kernel
def _send(beliefs: np.ndarray, messages: np.ndarray, payoffs: np.ndarray, edges: np.ndarray, sent: np.ndarray) -> None:
    """`sent[edge, end]` is the message to that end: the best that the other can do for each of its actions."""
    actions = beliefs.shape[1]
    for edge in range(len(edges)):
        for end in range(2):
            other, largest = edges[edge, 1 - end], -np.inf
            for action in range(actions):
                best_value = -np.inf
                for other_action in range(actions):
                    payoff = payoffs[edge, other_action, action] if end else payoffs[edge, action, other_action]
                    best_value = max(
                        best_value, payoff + beliefs[other, other_action] - messages[edge, 1 - end, other_action]
                    )
                sent[edge, end, action], largest = best_value, max(largest, best_value)
            for action in range(actions):
                sent[edge, end, action] -= largest
