# He et al., Table 3: each part of phase II alone, all from the same phase I.
recipe: he2023
set: {phase2.undersampling: none, phase2.distillation_weight: 0}
rows:
  RUS: {phase2.undersampling: random, phase2.oversampling: false}
  HUS: {phase2.undersampling: nearest, phase2.oversampling: false}
  HUS+KD: {phase2.undersampling: nearest, phase2.oversampling: false, phase2.distillation_weight: 1}
  CMO: {phase2.partner: random}
  CMO+Visual, k = 1: {phase2.k: 1}
  CMO+Visual, k = 3: {phase2.k: 3}
  CMO+Visual, k = 10: {phase2.k: 10}
