"""Hand-coded policies, which show that each task can be solved. Each takes the task and the step's number."""

import torch


def towards(task, point, gain=1.0):
    return (gain * (point - task.tool_position()) / task.stride).clamp(-1, 1)


def turning(task, angle):
    return ((angle - task.tool_angle()) / task.turn_stride).clamp(-1, 1)


def lift_cube(task, step):
    goal = task.sim["cube"].center_of_mass
    goal[:, 2] = 0.07 if step < 6 else 0.02 if step < 16 else 0.15
    return torch.cat([towards(task, goal), torch.full_like(goal[:, :1], 1 if step < 12 else -1)], 1)


def shape_dough(task, step):
    x = 0.5 if step < 6 else 0.54 if step < 12 else 0.46
    rolling = task.misfit()[:, :1] < -0.003
    return torch.where(rolling, towards(task, task.constant([x, 0, 0.036])), task.constant([0, 0, 1]))


def pour_water(task, step):
    goal = task.sim["bowl"].position + task.constant([0, 0.03, 0.085])
    return torch.cat([towards(task, goal, 0.6), 0.6 * turning(task, 0 if step < 12 else 2.1)], 1)


def scoop_sand(task, step):
    x, z, angle = (0.46, 0.03, 0.4) if step < 12 else (0.54, 0.025, 0) if step < 26 else (0.53, 0.13, -0.5)
    return torch.cat([0.7 * towards(task, task.constant([x, 0, z])), turning(task, angle)], 1)


def roll_dough(task, step):
    x = 0 if step < 3 else 1 if step < 8 or 17 <= step < 26 else -1
    return task.constant([0.8 * x, -0.6, 0.8 * x]).repeat(task.n_envs, 1)


def flip_in_hand(task, step):
    curled = task.constant(3 * [0.8, 1.2, 1.0] + [0, 0, 0])
    return ((curled - task.sim["hand"].joint_positions) / 0.15).clamp(-1, 1)


def carry_cup(task, step):
    return (12 * task.gap() - task.sim["cup"].velocity[:, :2]).clamp(-0.6, 0.6)


def walk_on_sand(task, step):
    """A trot: each diagonal pair of legs lifts, reaches, and then pushes."""
    cycle = [[0.7, -1], [-0.4, -0.6], [-0.5, 0.1], [-0.1, 0], [0.2, 0], [0.5, 0.1]]
    first, second = cycle[step % 6], cycle[(step + 3) % 6]
    return task.constant(first + second + second + first) * (task.sim["dog"].position[:, :1] < 0.23)


def fold_cloth(task, step):
    """The goal of the carried edge's middle is the near edge's middle, 0.2 m from where it starts."""
    x, z = (0.185, 0) if step < 16 else (0.16, 0.064) if step < 24 else (0.08, 0.069) if step < 32 else (0.03, 0.012)
    above = 0.015 if step < 4 else -0.004  # or the fingers would sweep the towel along as they come down
    goal = task.goal[:, task._marks[0]] + task.constant([x, 0, z + above])
    grip = -1 if 10 <= step < 43 else -0.5  # a wider pinch raises a stiff ridge, which pushes the towel away
    return torch.cat([towards(task, goal).clamp(-0.6, 0.6), torch.full_like(goal[:, :1], grip)], 1)


def route_cable(task, step):
    if step < 14:
        goal, angle = task.constant([0.648, -0.08, 0.03 if step < 4 else -0.002]), 0
    elif step < 26:
        goal, angle = task.sim["peg"].position + task.constant([0.11, 0.085, -0.012]), 0.8
    else:
        goal, angle = task.goal() + task.constant([0, -0.01, 0.003]), 1.6
    move = towards(task, goal).clamp(-0.7, 0.7)
    return torch.cat([move, turning(task, angle), torch.full_like(move[:, :1], -1 if step >= 10 else -0.25)], 1)
