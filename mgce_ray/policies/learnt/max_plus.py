"""Max-plus message passing (Kok and Vlassis, 2006), which finds the best joint action on a coordination graph.

Rows are the last axis of every array here, and the innermost of every loop, so that the loops vectorise.
"""

import numpy as np

from mgce_ray.games.rng import kernel

ITERATIONS = 8  # as in Böhmer et al., 2020
TILE = 128  # rows whose messages stay in the cache together


def max_plus(utilities: np.ndarray, payoffs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[row, agent] actions, from [row, agent, action] utilities and [row, edge, action, action] payoffs.

    Messages need not converge on a graph with cycles, so the best joint action seen is kept. It is quickest on arrays
    whose rows lie next to each other in memory.
    """
    utilities, payoffs = utilities.transpose(1, 2, 0), payoffs.transpose(1, 2, 3, 0)
    return _max_plus(np.ascontiguousarray(utilities), np.ascontiguousarray(payoffs), edges).T


@kernel
def _max_plus(utilities: np.ndarray, payoffs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    best = np.zeros((len(utilities), utilities.shape[2]), np.int64)
    for start in range(0, utilities.shape[2], TILE):
        tile = slice(start, start + TILE)
        best[:, tile] = _solve(utilities[:, :, tile].copy(), payoffs[:, :, :, tile].copy(), edges)
    return best


@kernel
def _solve(utilities: np.ndarray, payoffs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A row is settled once an iteration gives its best value again."""
    agents, actions, rows = utilities.shape
    best, choice = np.zeros((agents, rows), np.int64), np.empty((agents, rows), np.int64)
    beliefs, messages = utilities.astype(np.float64), np.zeros((len(edges), 2, actions, rows))
    sent, best_value, is_settled = np.empty_like(messages), np.full(rows, -np.inf), np.zeros(rows, np.bool_)
    for _ in range(ITERATIONS):
        _send(beliefs, messages, payoffs, edges, sent)
        messages, sent = sent, messages
        _believe(utilities, messages, edges, beliefs, choice)
        for row in range(rows):
            if is_settled[row]:
                continue
            value = 0.0
            for agent in range(agents):
                value += utilities[agent, choice[agent, row], row]
            for edge in range(len(edges)):
                value += payoffs[edge, choice[edges[edge, 0], row], choice[edges[edge, 1], row], row]
            is_settled[row] = value == best_value[row]
            if value > best_value[row]:
                best_value[row] = value
                for agent in range(agents):
                    best[agent, row] = choice[agent, row]
        if is_settled.all():
            break
    return best


@kernel
def _send(beliefs: np.ndarray, messages: np.ndarray, payoffs: np.ndarray, edges: np.ndarray, sent: np.ndarray) -> None:
    """`sent[edge, end]` is the message to that end: the best that the other can do for each of its actions."""
    _, actions, rows = beliefs.shape
    largest = np.empty(rows)
    for edge in range(len(edges)):
        for end in range(2):
            other, largest[:] = edges[edge, 1 - end], -np.inf
            for action in range(actions):
                sent[edge, end, action] = -np.inf
                for other_action in range(actions):
                    first, second = (other_action, action) if end else (action, other_action)
                    for row in range(rows):
                        value = payoffs[edge, first, second, row] + beliefs[other, other_action, row]
                        value -= messages[edge, 1 - end, other_action, row]
                        sent[edge, end, action, row] = max(sent[edge, end, action, row], value)
                for row in range(rows):
                    largest[row] = max(largest[row], sent[edge, end, action, row])
            for action in range(actions):
                for row in range(rows):
                    sent[edge, end, action, row] -= largest[row]


@kernel
def _believe(
    utilities: np.ndarray, messages: np.ndarray, edges: np.ndarray, beliefs: np.ndarray, choice: np.ndarray
) -> None:
    """Fill in each agent's `beliefs`, which are its utilities and the messages to it, and its first best `choice`."""
    agents, actions, rows = beliefs.shape
    largest = np.empty(rows)
    for agent in range(agents):
        choice[agent], largest[:] = 0, -np.inf
        for action in range(actions):
            for row in range(rows):
                beliefs[agent, action, row] = utilities[agent, action, row]
            for edge in range(len(edges)):
                for end in range(2):
                    for row in range(rows if edges[edge, end] == agent else 0):
                        beliefs[agent, action, row] += messages[edge, end, action, row]
            for row in range(rows):
                is_larger = beliefs[agent, action, row] > largest[row]
                choice[agent, row] = action if is_larger else choice[agent, row]
                largest[row] = beliefs[agent, action, row] if is_larger else largest[row]
