# A quadruped of 0.6 kg stands on a bed of sand. The domain's walls are its box.
version: 1
dt: 0.01
domain: {lower: [-0.13, -0.1, 0], upper: [0.37, 0.1, 0.1], cell_size: 0.02, walls: {z-: sticky}}
entities:
  sand:
    type: soft
    shape: {type: box, size: [0.5, 0.2, 0.04]}
    position: [0.12, 0, 0.02]
    spacing: 0.012
    material: {preset: dry_sand, youngs_modulus: 6e4}
  dog: {type: robot, model: ../assets/dog.xml, floating: true, keyframe: stand, position: [0, 0, 0.137]}
randomize:
  sand: {material: {friction_angle_deg: [32, 38]}}
camera: {position: [0.3, -0.6, 0.32], look_at: [0.12, 0, 0.06], width: 320, height: 240}
