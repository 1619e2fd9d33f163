"""The classic control problems. With their defaults they are Gymnasium's, in float32."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.drawing import ACCENT, BODY, GOAL, INK, Canvas
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Discrete
from jaxrl.run.parts import Count, Positive


class _CartPole(NamedTuple):
    gravity: float
    cart_mass: float
    pole_mass: float
    half_length: float
    force: float
    dt: float


def cartpole(
    *,
    gravity: float = 9.8,
    cart_mass: Positive = 1.0,
    pole_mass: Positive = 0.1,
    half_length: Positive = 0.5,
    force: float = 10.0,
    dt: Positive = 0.02,
    max_steps: Count = 500,
) -> Environment:
    """CartPole-v1: push a cart left or right, for 1 a step while its pole stays up."""

    def reset(key: jax.Array, p: _CartPole) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(key: jax.Array, state: jax.Array, action: jax.Array, p: _CartPole) -> Step:
        _, speed, angle, spin = state
        sin, cos, mass = jnp.sin(angle), jnp.cos(angle), p.cart_mass + p.pole_mass
        lever = p.pole_mass * p.half_length / mass
        push = (2 * action - 1) * p.force / mass + lever * spin**2 * sin
        turning = (p.gravity * sin - cos * push) / (4 / 3 * p.half_length - lever * cos**2)
        state += p.dt * jnp.stack([speed, push - lever * turning * cos, spin, turning])
        return Step(state, state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > np.radians(12)))

    def render(state: Any, p: _CartPole) -> np.ndarray:
        x, angle, length = state[0], state[2], 2 * p.half_length
        canvas = Canvas(-2.8, 2.8, -0.6, length + 0.6)
        canvas.line([(-2.4, -0.15), (2.4, -0.15)], 0.03, INK)
        canvas.line([(x - 0.25, 0), (x + 0.25, 0)], 0.26, BODY)
        canvas.line([(x, 0), (x + length * np.sin(angle), length * np.cos(angle))], 0.08, ACCENT)
        return canvas.pixels()

    return Environment(
        observation_space=Box(-np.inf, np.inf, (4,)),
        action_space=Discrete(2),
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=_CartPole(gravity, cart_mass, pole_mass, half_length, force, dt),
        render=render,
    )


class _Pendulum(NamedTuple):
    gravity: float
    mass: float
    length: float
    dt: float


def pendulum(
    *,
    gravity: float = 10.0,
    mass: Positive = 1.0,
    length: Positive = 1.0,
    max_torque: Positive = 2.0,
    dt: Positive = 0.05,
    max_steps: Count = 200,
) -> Environment:
    """Pendulum-v1: swing a rod upright with too little torque to lift it."""

    def observe(state: jax.Array) -> jax.Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def reset(key: jax.Array, p: _Pendulum) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([jnp.pi, 1])
        return state, observe(state)

    def step(key: jax.Array, state: jax.Array, action: jax.Array, p: _Pendulum) -> Step:
        (angle, spin), [torque] = state, action
        cost = wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        turning = 1.5 * p.gravity / p.length * jnp.sin(angle) + 3 * torque / (p.mass * p.length**2)
        spin = jnp.clip(spin + p.dt * turning, -8, 8)
        state = jnp.stack([angle + p.dt * spin, spin])
        return Step(state, observe(state), -cost, False)

    def render(state: Any, p: _Pendulum) -> np.ndarray:
        canvas = Canvas(-1.3, 1.3, -1.3, 1.3)
        canvas.line([(0, 0), (-np.sin(state[0]), np.cos(state[0]))], 0.12, ACCENT)
        canvas.disc((0, 0), 0.08, INK)
        return canvas.pixels()

    return Environment(
        observation_space=Box([-1, -1, -8], [1, 1, 8]),
        action_space=Box(-max_torque, max_torque, (1,)),
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=_Pendulum(gravity, mass, length, dt),
        render=render,
    )


class _Acrobot(NamedTuple):
    gravity: float
    mass: float
    length: float
    inertia: float
    torque: float
    dt: float


def acrobot(
    *,
    gravity: float = 9.8,
    mass: Positive = 1.0,
    length: Positive = 1.0,
    inertia: Positive = 1.0,
    torque: float = 1.0,
    dt: Positive = 0.2,
    max_steps: Count = 500,
) -> Environment:
    """Acrobot-v1: swing two like links, driven at the elbow, a link's length above the pivot."""
    top_spin = np.array([4 * np.pi, 9 * np.pi], np.float32)

    def observe(state: jax.Array) -> jax.Array:
        circles = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
        return jnp.concatenate([circles.ravel(), state[2:]])

    def reset(key: jax.Array, p: _Acrobot) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return state, observe(state)

    def step(key: jax.Array, state: jax.Array, action: jax.Array, p: _Acrobot) -> Step:
        def rate(state: jax.Array) -> jax.Array:
            return jnp.concatenate(
                [state[2:], _joint_accelerations(state, (action - 1) * p.torque, p)]
            )

        slopes = [rate(state)]  # one step of the classic Runge-Kutta method
        for share in (0.5, 0.5, 1.0):
            slopes.append(rate(state + share * p.dt * slopes[-1]))
        state += p.dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        state = jnp.concatenate([wrap(state[:2]), jnp.clip(state[2:], -top_spin, top_spin)])
        high = jnp.cos(state[0]) + jnp.cos(state[0] + state[1]) < -1
        return Step(state, observe(state), high - 1.0, high)

    def render(state: Any, p: _Acrobot) -> np.ndarray:
        angles = np.cumsum(state[:2])
        joints = np.cumsum([(0, 0), *zip(np.sin(angles), -np.cos(angles), strict=True)], axis=0)
        canvas = Canvas(-2.2, 2.2, -2.2, 2.2)
        canvas.line([(-2.2, 1), (2.2, 1)], 0.03, GOAL)
        canvas.line(list(joints), 0.14, BODY)
        for joint in joints[:2]:
            canvas.disc(joint, 0.1, ACCENT)
        return canvas.pixels()

    bound = np.array([1, 1, 1, 1, *top_spin])
    return Environment(
        observation_space=Box(-bound, bound),
        action_space=Discrete(3),
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=_Acrobot(gravity, mass, length, inertia, torque, dt),
        render=render,
    )


def _joint_accelerations(state: jax.Array, torque: jax.Array, p: _Acrobot) -> jax.Array:
    """Solves `M a = f` for two links whose masses sit at their middles."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    own = p.inertia + p.mass * p.length**2 / 4  # a link's inertia about its joint
    coupling, weight = p.mass * p.length**2 / 2, p.mass * p.gravity * p.length / 2
    m12 = own + coupling * jnp.cos(elbow)
    m11 = 2 * m12 + p.mass * p.length**2
    swing, hang = coupling * jnp.sin(elbow), weight * jnp.sin(shoulder + elbow)
    f1 = (
        swing * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        - 3 * weight * jnp.sin(shoulder)
        - hang
    )
    f2 = torque - swing * shoulder_spin**2 - hang
    return jnp.stack([own * f1 - m12 * f2, m11 * f2 - m12 * f1]) / (m11 * own - m12**2)


class _Car(NamedTuple):
    gravity: float
    force: float
    goal: float


def mountain_car(
    *, gravity: float = 0.0025, force: float = 0.001, goal: float = 0.5, max_steps: Count = 200
) -> Environment:
    """MountainCar-v0: rock a weak car up a hill, for -1 a step."""

    def step(key: jax.Array, state: jax.Array, action: jax.Array, p: _Car) -> Step:
        state, arrived = _drive(state, action - 1, p)
        return Step(state, state, -1.0, arrived)

    return _valley(step, Discrete(3), _Car(gravity, force, goal), max_steps)


def mountain_car_continuous(
    *, gravity: float = 0.0025, force: float = 0.0015, goal: float = 0.45, max_steps: Count = 999
) -> Environment:
    """MountainCarContinuous-v0: 100 for arriving, less the cost of effort."""

    def step(key: jax.Array, state: jax.Array, action: jax.Array, p: _Car) -> Step:
        state, arrived = _drive(state, action[0], p)
        return Step(state, state, 100 * arrived - 0.1 * action[0] ** 2, arrived)

    return _valley(step, Box(-1, 1, (1,)), _Car(gravity, force, goal), max_steps)


def _drive(state: jax.Array, throttle: jax.Array, p: _Car) -> tuple[jax.Array, jax.Array]:
    speed = jnp.clip(state[1] + throttle * p.force - p.gravity * jnp.cos(3 * state[0]), -0.07, 0.07)
    x = jnp.clip(state[0] + speed, -1.2, 0.6)
    speed = jnp.where(x <= -1.2, jnp.maximum(speed, 0), speed)
    return jnp.stack([x, speed]), (x >= p.goal) & (speed >= 0)


def _valley(step: Any, actions: Discrete | Box, params: _Car, max_steps: int) -> Environment:
    def reset(key: jax.Array, p: _Car) -> tuple[jax.Array, jax.Array]:
        state = jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0])
        return state, state

    def render(state: Any, p: _Car) -> np.ndarray:
        def above(x: float, height: float) -> tuple[float, float]:
            return x, 0.45 * np.sin(3 * x) + height

        canvas = Canvas(-1.3, 0.7, -0.6, 0.75)
        canvas.line([above(x, 0) for x in np.linspace(-1.2, 0.6, 60)], 0.012, INK)
        canvas.line([above(p.goal, 0), above(p.goal, 0.2)], 0.025, GOAL)
        canvas.disc(above(state[0], 0.06), 0.05, ACCENT)
        return canvas.pixels()

    return Environment(
        observation_space=Box([-1.2, -0.07], [0.6, 0.07]),
        action_space=actions,
        reset=reset,
        step=step,
        max_steps=max_steps,
        params=params,
        render=render,
    )


def wrap(angle: jax.Array) -> jax.Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
