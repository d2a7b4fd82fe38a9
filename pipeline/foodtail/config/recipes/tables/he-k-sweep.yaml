# He et al., Figures 5 and 6: mixing with the k most similar images, against one random image.
recipe: he2023
set: {phase2.undersampling: none, phase2.distillation_weight: 0}
rows:
  CMO: {phase2.partner: random}
  k = 0: {phase2.k: 0}
  k = 1: {phase2.k: 1}
  k = 3: {phase2.k: 3}
  k = 5: {phase2.k: 5}
  k = 10: {phase2.k: 10}
