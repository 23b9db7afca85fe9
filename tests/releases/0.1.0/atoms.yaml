dt: 1
duration: 50
entities:
  alloy:
    type: atoms
    structure: {path: frames.xyz, frame: 2, repeats: [1, 2, 2]}
    potential: model.json
    temperature: 600
    damping_time: 50
    masses: {Ti: 47.867, Ni: 58.693}
