# A Panda picks up the end of a rope, and leads it round a peg and between two more.
version: 1
dt: 0.01
entities:
  table: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.6}
  peg: &peg
    type: rigid
    shape: {type: cylinder, radius: 0.008, height: 0.06}
    position: [0.5, -0.04, 0.03]
    fixed: true
    friction: 0.2
    color: [0.62, 0.4, 0.22]
  left: {<<: *peg, position: [0.472, 0.06, 0]}
  right: {<<: *peg, position: [0.518, 0.06, 0]}
  rope:
    type: cable
    points: [[0.32, -0.1, 0.003], [0.7, -0.1, 0.003]]
    radius: 0.003
    material: rope
    pins: [{shape: {type: box, size: [0.02, 0.02, 0.02]}, position: [0.32, -0.1, 0]}]
    color: [0.2, 0.45, 0.8]
  arm:
    type: robot
    model: panda
    friction: 1.0
    gravity_compensation: true
    joint_positions: [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.015, 0.015]
    start: {link: hand, position: [0.685, -0.1, 0.15], orientation: [0, 1, 0, 0]}
    gains:
      kp: [4500, 4500, 3500, 3500, 2000, 2000, 2000, 1000, 1000]
      kv: [180, 180, 140, 140, 80, 80, 80, 60, 60]
      force_limit: [87, 87, 87, 87, 12, 12, 12, 10, 10]
duration: 4.0
script:
  - {entity: arm, control: {position: 0.015, joints: [finger_joint1, finger_joint2]}}
  - {until: 0.4, entity: arm, reach: {link: hand, position: [0.685, -0.1, 0.113], orientation: [0, 1, 0, 0]}}
  - {at: 0.5, entity: arm, control: {position: -0.002, joints: [finger_joint1, finger_joint2]}}
  - {at: 0.8, until: 1.5, entity: arm, reach: {link: hand, position: [0.645, 0.02, 0.12], orientation: [0, 0.96, 0.28, 0]}}
  - {at: 1.5, until: 2.1, entity: arm, reach: {link: hand, position: [0.585, 0.07, 0.16], orientation: [0, 0.85, 0.53, 0]}}
  - {at: 2.1, until: 2.6, entity: arm, reach: {link: hand, position: [0.495, 0.1, 0.17], orientation: [0, 1, 1, 0]}}
  - {at: 2.6, until: 3.2, entity: arm, reach: {link: hand, position: [0.495, 0.108, 0.116], orientation: [0, 1, 1, 0]}}
  - {at: 3.3, entity: arm, control: {position: 0.02, joints: [finger_joint1, finger_joint2]}}
  - {at: 3.5, until: 3.9, entity: arm, reach: {link: hand, position: [0.495, 0.108, 0.22], orientation: [0, 1, 1, 0]}}
camera: {position: [0.9, -0.45, 0.42], look_at: [0.5, 0, 0.04]}
