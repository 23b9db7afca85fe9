# A cup of 250 mL of water, filled to 6 mm below its rim, is to be carried to a coaster.
version: 1
dt: 0.01
domain: {lower: [-0.09, -0.13, 0], upper: [0.33, 0.13, 0.14], cell_size: 0.01}
entities:
  water: {type: soft, shape: {type: box, size: [0.065, 0.065, 0.06]}, position: [0, 0, 0.0565], material: water}
  cup:
    type: rigid
    shape: {type: mesh, path: ../assets/open_box.obj, scale: [0.068, 0.068, 0.0675], thickness: 0.003}
    position: [0, 0, 0.05875]
    kinematic: true
    friction: 0
    color: [0.93, 0.45, 0.3]
  coaster:
    type: rigid
    shape: {type: box, size: [0.08, 0.08, 0.004]}
    position: [0.22, 0, 0.002]
    fixed: true
    color: [0.3, 0.6, 0.35]
randomize:
  coaster: {position: [[0.18, -0.05, 0.002], [0.24, 0.05, 0.002]]}
camera: {position: [0.2, -0.55, 0.4], look_at: [0.11, 0, 0.04], width: 320, height: 240}
