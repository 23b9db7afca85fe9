# A soft slab lies across the palm and the fingers of an open hand.
version: 1
dt: 0.01
domain: {lower: [-0.13, -0.07, -0.06], upper: [0.14, 0.07, 0.14], cell_size: 0.007}
entities:
  hand: {type: robot, model: ../assets/hand.xml, gains: {kp: 1.0, kv: 0.04, force_limit: 0.3}}
  slab:
    type: soft
    shape: {type: box, size: [0.07, 0.06, 0.021]}
    position: [0.06, 0, 0.0205]
    color: [0.93, 0.45, 0.3]
    material: {type: corotated, youngs_modulus: 8e3, poisson_ratio: 0.2, density: 800}
randomize:
  slab:
    position: [[0.052, -0.004, 0.0205], [0.068, 0.004, 0.0205]]
    rotation_deg: [[0, 0, -10], [0, 0, 10]]
    material: {youngs_modulus: [6e3, 1e4]}
  hand: {friction: [0.7, 1.0]}
camera: {position: [0.1, -0.36, 0.2], look_at: [0.01, 0, 0.03], width: 320, height: 240}
