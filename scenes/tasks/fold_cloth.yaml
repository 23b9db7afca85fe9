# A Panda's hand above a towel of unknown place, weight and stiffness.
version: 1
dt: 0.01
entities:
  table: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.4}
  towel:
    type: cloth
    shape: {type: sheet, size: [0.2, 0.14]}
    position: [0.5, 0, 0.00025]
    spacing: 0.007
    material: {type: fabric, area_density: 0.15, stretch_stiffness: 300, shear_stiffness: 60, bending_stiffness: 2e-6}
    color: [0.85, 0.45, 0.3]
  arm:
    type: robot
    model: panda
    friction: 1.0
    gravity_compensation: true
    joint_positions: [0, 0.5, 0, -2.1, 0, 2.6, -0.8, 0.015, 0.015]
    start: {link: hand, position: [0.55, 0, 0.15], orientation: [0, 1, 1, 0]}
    gains:
      kp: [4500, 4500, 3500, 3500, 2000, 2000, 2000, 2000, 2000]
      kv: [180, 180, 140, 140, 80, 80, 80, 60, 60]
      force_limit: [87, 87, 87, 87, 12, 12, 12, 10, 10]
randomize:
  towel:
    position: [[0.48, -0.02, 0.00025], [0.52, 0.02, 0.00025]]
    material: {area_density: [0.12, 0.2], bending_stiffness: {low: 1e-6, high: 3e-6, log: true}}
camera: {position: [0.85, -0.42, 0.32], look_at: [0.5, 0, 0.04], width: 320, height: 240}
