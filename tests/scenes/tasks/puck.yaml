dt: 0.05
entities:
  puck: {type: rigid, shape: {type: sphere, radius: 0.02}, kinematic: true}
