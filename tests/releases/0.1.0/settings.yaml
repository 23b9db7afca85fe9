version: 1
basis:
  elements: [Ti, Ni]
  pairs: {r_min: 1.0, r_max: 4.0, intervals: 4}
  pair_blocks: {Ti-Ni: {r_min: 1.0, r_max: 4.2, intervals: 5}}
  triplets: {r_min: 1.0, r_max: [3.2, 3.2, 6.4], intervals: [2, 2, 3]}
  leading_trim: 0
kappa: 0.7
regularisation: {ridge_1b: 1e-5, ridge_2b: 1e-5, ridge_3b: 1e-5, curvature_2b: 1e-5, curvature_3b: 1e-5}
frame_weights: {dense: 2}
training: {optimizer: lbfgs, steps: 12}
