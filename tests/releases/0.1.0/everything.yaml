# Every type of entity, shape, law, preset and action, each at work within the first 40 ms.
version: 1
dt: 4e-3
substeps: auto
gravity: [0, 0, -9.81]
duration: 0.1
max_contacts: 24
domain:
  lower: [-0.05, -0.05, -0.02]
  upper: [0.35, 0.25, 0.12]
  cell_size: 0.016
  walls: {default: slip, x-: sticky}
camera: {position: [0.6, -0.4, 0.4], look_at: [0.15, 0.1, 0], fov_deg: 40, width: 96, height: 64, color_by: speed}

x-cube: &cube {type: box, size: [0.024, 0.024, 0.024]}

entities:
  ground: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.3, color: [0.4, 0.4, 0.4]}

  # A beam between the world and a robot's link.
  beam:
    type: soft
    shape: {type: box, size: [0.064, 0.016, 0.016]}
    position: [0.013, 0.002, 0.061]
    material: silicone
    pins:
      - {shape: {type: box, size: [0.016, 0.03, 0.03]}, position: [-0.019, 0.002, 0.061]}
      - {shape: {type: sphere, radius: 0.009}, position: [0.045, 0.002, 0.061], to: arm.hand}
  arm: {type: robot, model: arm.xml, position: [0.09, 0.002, 0.061], joint_positions: {swing: 0.02}, friction: 0.8}
  tool: {type: rigid, shape: {type: capsule, radius: 0.006, height: 0.02}, position: [0.06, 0, 0], attach: arm.hand}

  # A press on foam, on a jelly.
  press:
    type: rigid
    shape: {type: cylinder, radius: 0.025, height: 0.04}
    position: [0.211, 0.003, 0.071]
    kinematic: true
  foam: {type: soft, shape: {type: sphere, radius: 0.014}, position: [0.211, 0.003, 0.037], material: foam, friction: 0.4}
  jelly:
    type: soft
    shape: *cube
    position: [0.21, 0.001, 0.012]
    material: {type: corotated, youngs_modulus: 2e4, poisson_ratio: 0.2, damping: 2}

  dough:
    type: soft
    shape: {type: cylinder, radius: 0.014, height: 0.024}
    position: [0.303, 0.002, 0.013]
    velocity: [0.05, 0, -0.9]
    material: {preset: dough, hardening: 8e3}
  worm:
    type: soft
    shape: {type: capsule, radius: 0.01, height: 0.024}
    position: [0.003, 0.101, 0.07]
    orientation: [0.8, 0, 0.6, 0]
    angular_velocity: [0, 1, 3]
    material:
      type: muscle
      youngs_modulus: 3e4
      active_stress: 5e3
      groups:
        - {lower: [-1, -1, -1], upper: [1, 1, 0]}
        - {lower: [-1, -1, 0], upper: [1, 1, 1], fibre: [1, 0, 0]}
  heart:
    type: soft
    shape: *cube
    position: [0.101, 0.102, 0.07]
    spacing: 0.012
    material: {type: muscle, youngs_modulus: 2e4, active_stress: 4e3, fibre: [0, 1, 0]}
  sand: {type: soft, shape: *cube, position: [0.203, 0.101, 0.0125], material: {preset: dry_sand, cohesion: 20}}
  snow:
    type: soft
    shape: {type: mesh, path: gem.obj, scale: 0.02}
    position: [0.302, 0.103, 0.021]
    velocity: [0, 0, -0.9]
    material: {type: snow, youngs_modulus: 1e4}

  honey: {type: soft, shape: *cube, position: [-0.037, 0.201, 0.0125], velocity: [0, 0, -0.3], material: honey}
  tap:
    type: emitter
    material: water
    position: [0.053, 0.202, 0.062]
    direction: [0.1, 0, -1]
    diameter: 0.016
    speed: 0.93
    capacity: 12
  drain: {type: sink, shape: {type: box, size: [0.05, 0.05, 0.02]}, position: [0.055, 0.202, 0.0291]}

  # Rigid bodies that slide, roll and turn, and a second robot.
  brick: {type: rigid, shape: {type: box, size: [0.04, 0.03, 0.02]}, position: [0.15, 0.2, 0.01], mass: 0.05}
  ball: {type: rigid, shape: {type: sphere, radius: 0.015}, position: [0.22, 0.2, 0.015], density: 500, velocity: [0.3, 0, 0]}
  gem: {type: rigid, shape: {type: mesh, path: gem.obj, scale: 0.02}, position: [0.3, 0.2, 0.08], kinematic: true}
  crane:
    type: robot
    model: crane.urdf
    position: [0.5, 0, 0.1]
    joint_positions: [0.3, 0.8]
    start: {link: tip, position: [0.65, 0, 0.02]}
    gains: {kp: [8, 4], kv: 0.1, force_limit: 5}
    gravity_compensation: true

script:
  - {until: 0.08, entity: press, move: {position: [0.211, 0.003, 0.058]}}
  - {entity: arm, control: {position: 0.1, joints: swing}}
  - {until: 0.1, entity: crane, reach: {link: tip, position: [0.66, 0, 0.05]}}
  - {entity: gem, velocity: [0.1, 0, 0]}
  - {at: 0.02, until: 0.08, entity: gem, angular_velocity: [0, 2, 4]}
  - {entity: worm, wave: {period: 0.07, amplitude: 0.8, phase: [0, 0.25]}}
  - {until: 0.02, entity: heart, activation: 0.5}
  - {at: 0.056, until: 0.08, entity: tap, emit: false}

randomize:
  brick: {velocity: [[0.3, -0.1, 0], [0.5, 0.1, 0]], friction: [0.35, 0.6], rotation_deg: [[0, 0, -20], [0, 0, 20]]}
  heart: {position: [[0.1, 0.1, 0.068], [0.104, 0.104, 0.072]]}
  jelly: {material: {youngs_modulus: {low: 1e4, high: 3e4, log: true}, density: [900, 1100]}}
  arm: {joint_positions: {lift: [-0.001, 0.001]}}
