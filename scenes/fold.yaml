# A Panda pinches a cotton towel by friction alone, and folds it in two.
version: 1
dt: 0.01
entities:
  table: {type: rigid, shape: {type: plane}, fixed: true, friction: 0.4}
  towel:
    type: cloth
    shape: {type: sheet, size: [0.3, 0.3]}
    position: [0.5, 0, 0.00025]
    spacing: 0.00612  # 50 × 50 vertices
    material: {type: fabric, area_density: 0.15, stretch_stiffness: 300, shear_stiffness: 60, bending_stiffness: 2e-6}
    color: [0.85, 0.45, 0.3]
  arm:
    type: robot
    model: panda
    friction: 1.0
    gravity_compensation: true
    joint_positions: [0, 0.5, 0, -2.1, 0, 2.6, -0.8, 0.015, 0.015]
    start: {link: hand, position: [0.625, 0, 0.125], orientation: [0, 1, 1, 0]}
    gains:
      kp: [4500, 4500, 3500, 3500, 2000, 2000, 2000, 1000, 1000]
      kv: [180, 180, 140, 140, 80, 80, 80, 60, 60]
      force_limit: [87, 87, 87, 87, 12, 12, 12, 10, 10]
duration: 3.6
script:
  - {entity: arm, control: {position: 0.015, joints: [finger_joint1, finger_joint2]}}
  - {until: 0.3, entity: arm, reach: {link: hand, position: [0.625, 0, 0.1126], orientation: [0, 1, 1, 0]}}
  - {at: 0.4, entity: arm, control: {position: -0.005, joints: [finger_joint1, finger_joint2]}}
  - {at: 0.7, until: 1.3, entity: arm, reach: {link: hand, position: [0.56, 0, 0.22], orientation: [0, 1, 1, 0]}}
  - {at: 1.3, until: 1.9, entity: arm, reach: {link: hand, position: [0.44, 0, 0.21], orientation: [0, 1, 1, 0]}}
  - {at: 1.9, until: 2.6, entity: arm, reach: {link: hand, position: [0.365, 0, 0.125], orientation: [0, 1, 1, 0]}}
  - {at: 2.7, entity: arm, control: {position: 0.02, joints: [finger_joint1, finger_joint2]}}
  - {at: 2.9, until: 3.4, entity: arm, reach: {link: hand, position: [0.4, 0, 0.26], orientation: [0, 1, 1, 0]}}
camera: {position: [0.95, -0.55, 0.4], look_at: [0.48, 0, 0.06]}
