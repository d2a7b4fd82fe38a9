# Wang et al., Table 4: alignment, calibration, title and ingredients, added in turn.
recipe: wang2025
set: {phase1.fuse_title: false, phase1.fuse_ingredients: false}
rows:
  ERM: {phase1.method: erm, phase1.alignment_weight: 0}
  + alignment: {phase1.method: erm}
  + calibration: {}
  + title: {phase1.fuse_title: true}
  + ingredients: {phase1.fuse_title: true, phase1.fuse_ingredients: true}
