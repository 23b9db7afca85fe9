# A Panda's hand above a rope that is tied down at one end, beside a peg of unknown place.
version: 1
dt: 0.01
entities:
  table: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.6}
  peg:
    type: rigid
    shape: {type: cylinder, radius: 0.008, height: 0.04}
    position: [0.48, -0.03, 0.02]
    kinematic: true
    friction: 0.2
    color: [0.62, 0.4, 0.22]
  rope:
    type: cable
    points: [[0.34, -0.08, 0.003], [0.66, -0.08, 0.003]]
    radius: 0.003
    material: rope
    pins: [{shape: {type: box, size: [0.02, 0.02, 0.02]}, position: [0.34, -0.08, 0]}]
    color: [0.2, 0.45, 0.8]
  arm:
    type: robot
    model: panda
    friction: 1.0
    gravity_compensation: true
    joint_positions: [0, 0.5, 0, -1.9, 0, 2.4, 0.8, 0.015, 0.015]
    start: {link: hand, position: [0.6, -0.05, 0.15], orientation: [0, 1, 0, 0]}
    gains:
      kp: [4500, 4500, 3500, 3500, 2000, 2000, 2000, 2000, 2000]
      kv: [180, 180, 140, 140, 80, 80, 80, 60, 60]
      force_limit: [87, 87, 87, 87, 12, 12, 12, 10, 10]
randomize:
  peg: {position: [[0.46, -0.045, 0.02], [0.49, -0.02, 0.02]]}
  rope: {material: {bending_factor: {low: 0.005, high: 0.02, log: true}}}
camera: {position: [0.88, -0.42, 0.38], look_at: [0.5, 0, 0.03], width: 320, height: 240}
