version: 1
entities:
  table: {type: rigid, shape: {type: plane}, fixed: true}
  rail: {type: rigid, shape: {type: sphere, radius: 0.001}, position: [0.03, 0.1, 0.02], kinematic: true}
  towel:
    type: cloth
    shape: {type: sheet, size: [0.06, 0.03]}
    position: [0, 0, 0.02]
    spacing: 0.006
    material: {type: fabric, area_density: 0.15, stretch_stiffness: 300, bending_stiffness: 2e-6}
    pins: [{shape: {type: box, size: [0.002, 0.2, 0.02]}, position: [0.03, 0, 0.02], to: rail}]
  cord:
    type: cable
    points: [[0.03, 0, 0.025], [-0.02, 0.01, 0.025]]
    radius: 0.001
    material: {type: rod, youngs_modulus: 2e6, density: 1100}
    pins: [{shape: {type: box, size: [0.002, 0.2, 0.02]}, position: [0.03, 0, 0.02], to: rail}]
