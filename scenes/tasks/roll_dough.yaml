# A rolling pin rests on a ball of dough of 320 g.
version: 1
dt: 0.025
domain: {lower: [-0.16, -0.1, -0.02], upper: [0.16, 0.1, 0.11], cell_size: 0.01}
entities:
  board: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.9}
  dough:
    type: soft
    shape: {type: sphere, radius: 0.04}
    position: [0, 0, 0.04]
    color: [0.95, 0.8, 0.55]
    material: {type: von_mises, youngs_modulus: 2e4, poisson_ratio: 0.3, yield_stress: 1200, density: 1200}
  pin:
    type: rigid
    shape: {type: capsule, radius: 0.03, height: 0.18}
    position: [0, 0, 0.11]
    orientation: [1, 1, 0, 0]
    kinematic: true
    friction: 0.4
    color: [0.62, 0.4, 0.22]
randomize:
  dough:
    position: [[-0.02, -0.005, 0.04], [0.02, 0.005, 0.04]]
    material: {yield_stress: [1000, 1400]}
camera: {position: [0.16, -0.42, 0.24], look_at: [0, 0, 0.04], width: 320, height: 240}
