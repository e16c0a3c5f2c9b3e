"""Small simulated worlds, for the demo, for tests, and to widen what `general` has seen."""

import dataclasses

import numpy as np
from jaxtyping import Complex

from unimtd_jax.data.corpus import Corpus
from unimtd_jax.tracks import NO_TEAM

_HALF_PITCH = np.array([20.0, 10.0])
_SPOTS = np.array([[-13.0, 0], [-6, -5], [-6, 5], [3, -3.5], [3, 3.5]])
_FORMATIONS = ((4, 4, 2), (4, 3, 3), (3, 5, 2), (5, 3, 2))
_WARM_UP = 200  # Frames in which a match settles, and which are not kept.


def sport(clips: int = 200, frames: int = 200, seed: int = 0) -> Corpus:
    """Five a side on a 40 by 20 m pitch, at 10 fps. Teams shift as the ball is passed about."""
    rng, step = np.random.default_rng(seed), 0.1
    spots = np.concatenate([_SPOTS, -_SPOTS])
    players = spots + rng.normal(0, 2, (clips, 10, 2))
    velocity, whim = np.zeros_like(players), rng.normal(0, 2.5, players.shape)
    holder, ball = rng.integers(0, 10, clips), rng.normal(0, 5, (clips, 2))
    recorded = []
    for _ in range(frames + 40):
        holder = np.where(rng.random(clips) < 0.04, rng.integers(0, 10, clips), holder)
        ball = ball + _limit(0.5 * (players[np.arange(clips), holder] - ball), 12 * step)
        whim = 0.98 * whim + rng.normal(0, 0.6, whim.shape)
        target = np.clip(
            spots + 0.45 * ball[:, None] + whim, -0.95 * _HALF_PITCH, 0.95 * _HALF_PITCH
        )
        velocity += 0.15 * (_limit(0.9 * (target - players), 6) - velocity)
        players = players + step * velocity
        recorded.append(np.concatenate([ball[:, None], players], 1) + _HALF_PITCH)
    xy = np.stack(recorded[40:], 1)
    team = np.repeat([0, 1, 2], [1, 5, 5])
    corpus = Corpus.from_clips(list(xy), list(np.ones(xy.shape[:3], bool)), team, 1 / step)
    return dataclasses.replace(corpus, unit="m", bounds=np.append([0, 0], 2 * _HALF_PITCH))


def matches(clips: int = 16, frames: int = 2400, seed: int = 0) -> Corpus:
    """Eleven a side at 10 fps, in metres from the centre spot.

    Each team keeps a formation that shifts with the ball, and spreads out in possession. Its keeper
    stays near the goal, and its nearest player presses.
    """
    rng, step, everyone = np.random.default_rng(seed), 0.1, np.arange(clips)
    roles = np.stack([_formation(rng) for _ in range(2 * clips)]).reshape(clips, 22)
    attacks, side = np.repeat([1, -1], 11), np.arange(22) // 11
    keeper = np.arange(22) % 11 == 0
    follows = rng.uniform(0.5, 0.8, (clips, 1)) + rng.normal(0, 0.05, roles.shape)
    freedom = rng.uniform(0.7, 1.4, (clips, 1)) * np.where(keeper, 0.3, 1)
    players, velocity = roles * attacks, np.zeros_like(roles)
    whims, forgetting = (
        np.zeros((3, *roles.shape), complex),
        step / np.array([2, 8, 50])[:, None, None],
    )
    holder, paused = rng.integers(1, 11, clips), np.zeros(clips, bool)
    ball = play = players[everyone, holder]
    recorded = []
    for _ in range(frames + _WARM_UP):
        paused ^= rng.random(clips) < np.where(paused, 0.008, 0.002)
        has_ball, apart = side == side[holder, None], np.abs(players - ball[:, None])
        ahead = (players - ball[:, None]).real * attacks
        appeal = np.where(has_ball, ahead / 14, -2.2) - apart / 11 + rng.gumbel(size=apart.shape)
        holder = np.where(~paused & (rng.random(clips) < 0.05), appeal.argmax(1), holder)
        ball = ball + _capped(0.5 * (players[everyone, holder] - ball), 16 * step)
        play = play + 0.08 * (ball - play)
        noise = rng.normal(size=(*whims.shape, 2)) @ np.array([1, 1j])
        whims += np.sqrt(2 * forgetting) * noise - forgetting * whims
        shape = roles.real + np.where(has_ball, 6, -4) + 1j * roles.imag * (0.8 + 0.35 * has_ball)
        target = shape * attacks + follows * play.real[:, None] + 0.35j * play.imag[:, None]
        target = np.where(keeper, 0.16 * play[:, None] - 42 * attacks, target)
        presses = np.arange(22) == np.where(has_ball | keeper, np.inf, apart).argmin(1)[:, None]
        target = np.where(presses & ~paused[:, None], ball[:, None], target)
        target += freedom * np.tensordot((2.5, 3.5, 2.5), whims, 1)
        target = target.real.clip(-51, 51) + 1j * target.imag.clip(-33, 33)
        top_speed = np.where(paused, 1.5, 6.5)[:, None]
        velocity += 0.1 * (_capped(0.3 * (target - players), top_speed) - velocity)
        players = players + step * velocity
        recorded.append(np.c_[ball, players])
    corpus = _without_teams(np.stack(recorded[_WARM_UP:], -1), 1 / step)
    return dataclasses.replace(corpus, team=np.repeat([0, 1, 2], [1, 11, 11]), unit="m")


def _formation(rng: np.random.Generator) -> Complex[np.ndarray, " players"]:
    """The keeper, and then defenders, midfielders and forwards, who attack along x."""
    lines = _FORMATIONS[rng.integers(len(_FORMATIONS))]
    places = [
        depth + 1j * rng.uniform(10, 14) * (np.arange(count) - (count - 1) / 2)
        for depth, count in zip((-16, -3, 9), lines, strict=True)
    ]
    return np.concatenate([[-42], *places]) + rng.normal(0, 2, (11, 2)) @ np.array([1, 1j])


def _capped(vectors: Complex[np.ndarray, "..."], most: np.ndarray | float) -> np.ndarray:
    return vectors * most / np.maximum(np.abs(vectors), most)


def traffic(clips: int = 400, frames: int = 300, seed: int = 0) -> Corpus:
    """Groups that cruise, brake, stop, turn, enter and leave. Each clip has its own temper."""
    rng, agents = np.random.default_rng(seed), 12

    def per_clip(low: float, high: float) -> np.ndarray:
        return log_uniform(rng, low, high, (clips, 1))

    restless, agility, sharpness = per_clip(0.005, 0.08), per_clip(0.04, 0.5), per_clip(0.005, 0.15)
    leader = rng.integers(0, agents, (clips, agents)) % rng.integers(1, 3 * agents, (clips, 1))
    lanes = rng.integers(0, 4, (clips, agents)) * np.pi / 2
    heading = np.where(rng.random((clips, 1)) < 0.5, lanes, rng.uniform(0, 7, (clips, agents)))
    cruise = np.exp(rng.normal(0, 0.5, (clips, agents))) * (rng.random((clips, agents)) < 0.9)
    speed, wanted, turn, wanted_turn = cruise, cruise, 0 * cruise, 0 * cruise
    steps = []
    for _ in range(frames):
        brakes, steers, stops, straight = rng.random((4, clips, agents))
        wanted = np.where(brakes < restless, cruise * np.clip(1.9 * stops - 0.3, 0, 1.3), wanted)
        fresh_turn = rng.normal(0, sharpness, cruise.shape) * (straight < 0.5)
        wanted_turn = np.where(steers < restless, fresh_turn, wanted_turn)
        speed, turn = speed + agility * (wanted - speed) / 2, turn + agility * (wanted_turn - turn)
        heading = heading + turn
        own = speed * np.exp(1j * heading)
        steps.append(0.9 * np.take_along_axis(own, leader, 1) + 0.15 * own)
    path = np.cumsum(np.stack(steps, 1), 1)
    xy = np.stack([path.real, path.imag], -1)
    xy += rng.normal(0, 1, (clips, 1, agents, 2)) * per_clip(10, 200)[..., None, None]
    enters, leaves = np.sort(rng.uniform(-frames, 2 * frames, (2, clips, 1, agents)), 0)
    present = (np.arange(frames)[:, None] > enters - 100) & (
        np.arange(frames)[:, None] < leaves + 100
    )
    xy[~present] = np.nan
    return Corpus.from_clips(list(xy), list(present), np.full(agents, NO_TEAM), 0.0)


def roads(clips: int = 300, frames: int = 300, seed: int = 0) -> Corpus:
    """Vehicles in lanes, which queue, stop, rest and turn, as smoothly as a good sensor shows."""
    rng, lanes, queue, fine = np.random.default_rng(seed), 4, 3, 1200
    smoothness = log_uniform(rng, 2, 12, (clips, 1, 1))

    def smoothed(targets: np.ndarray, span: np.ndarray) -> np.ndarray:
        """Three lags in a row along the last axis, so that even the jerk is continuous."""
        state, out = np.repeat(targets[None, ..., 0], 3, 0), np.empty_like(targets)
        for index in range(targets.shape[-1]):
            state += (np.append(targets[None, ..., index], state[:2], 0) - state) / span
            out[..., index] = state[2]
        return out

    def held(chance: np.ndarray, values: np.ndarray) -> np.ndarray:
        changes = np.cumsum(rng.random(values.shape) < chance, -1)
        return np.take_along_axis(values, np.minimum(changes, values.shape[-1] - 1), -1)

    shape = (clips, lanes, fine)
    bends = rng.normal(0, log_uniform(rng, 0.004, 0.05, (clips, 1, 1)), shape)
    curvature = smoothed(
        held(np.array(0.025), bends * (rng.random(shape) < 0.5)), smoothness[..., 0] / 2
    )
    lane = np.cumsum(
        np.exp(1j * (np.cumsum(curvature, -1) + rng.uniform(0, 7, (clips, lanes, 1)))), -1
    )
    lane -= lane[..., 150:151] + rng.normal(0, 15, (clips, lanes, 2)) @ np.array([[1], [1j]])
    lag, shape = 12, (clips, lanes, frames + 12 * queue)
    wanted = held(
        log_uniform(rng, 0.008, 0.04, (clips, 1, 1)), rng.uniform(-0.5, 1.6, shape).clip(0)
    )
    speed = np.stack(
        [wanted[..., lag * (queue - place) :][..., :frames] for place in range(queue)], 2
    )
    speed = smoothed(speed * log_uniform(rng, 0.85, 1.15, (clips, lanes, queue, 1)), smoothness)
    distance = np.cumsum(speed, -1) + 5 + 12 * np.arange(queue)[::-1, None]
    mark, share = np.divmod(distance.reshape(clips, lanes, -1), 1)
    # A quadratic B-spline through the lane's marks.
    path = sum(
        weight * np.take_along_axis(lane, mark.astype(int) + shift, -1)
        for shift, weight in enumerate(
            ((1 - share) ** 2 / 2, 0.5 + share * (1 - share), share**2 / 2)
        )
    )
    return _without_teams(np.reshape(path, (clips, -1, frames)), 10.0)


def bodies(clips: int = 200, frames: int = 300, seed: int = 0) -> Corpus:
    """Two animals of six linked keypoints, which rest, walk and turn in bouts, with some jitter."""
    rng, animals, keypoints = np.random.default_rng(seed), 2, 6
    shape = (clips, animals)
    restless = log_uniform(rng, 0.01, 0.1, (clips, 1))
    agility = log_uniform(rng, 0.1, 0.6, (clips, 1))
    size = log_uniform(rng, 3, 30, (clips, 1, 1))
    jitter = log_uniform(rng, 0.01, 0.5, (clips, 1, 1))
    skeleton = size * (rng.normal(0, (0.6, 0.25), (clips, 1, keypoints, 2)) @ np.array([1, 1j]))
    centre = 4 * size[..., 0] * (rng.normal(size=(*shape, 2)) @ np.array([1, 1j]))
    heading, moving = rng.uniform(0, 7, shape), rng.random(shape) < 0.6
    speed, turn, flex = np.zeros(shape), np.zeros(shape), np.zeros((*shape, keypoints))
    recorded = []
    for _ in range(frames):
        moving ^= rng.random(shape) < restless * np.where(moving, 0.5, 1)
        speed += agility * (moving * rng.gamma(4, 0.25, shape) - speed)
        turn += agility / 2 * (speed * rng.normal(0, 1.5 / size[..., 0], shape) - turn)
        flex += 0.15 * (speed[..., None] * rng.normal(0, 0.5, flex.shape) - flex)
        heading = heading + turn
        centre = centre + speed * np.exp(1j * heading)
        noise = jitter * (rng.standard_t(4, (*flex.shape, 2)) @ np.array([1, 1j]))
        recorded.append(
            centre[..., None] + skeleton * np.exp(1j * (heading[..., None] + flex)) + noise
        )
    return _without_teams(np.stack(recorded, -1).reshape(clips, -1, frames), 0.0)


def _without_teams(paths: Complex[np.ndarray, "clips agents frames"], fps: float) -> Corpus:
    xy = np.stack([paths.real, paths.imag], -1).swapaxes(1, 2)
    return Corpus.from_clips(
        list(xy), list(np.ones(xy.shape[:3], bool)), np.full(xy.shape[2], NO_TEAM), fps
    )


def log_uniform(
    rng: np.random.Generator, low: float, high: float, shape: tuple[int, ...] = ()
) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def _limit(vectors: np.ndarray, most: float) -> np.ndarray:
    return vectors * most / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), most)


SIMULATORS = {
    "simulated_sport": sport,
    "simulated_matches": matches,
    "simulated_traffic": traffic,
    "simulated_roads": roads,
    "simulated_bodies": bodies,
}
