# Wang et al.'s alignment loss alone, by target and weight.
recipe: wang2025
set: {phase1.method: erm, phase1.fuse_title: false, phase1.fuse_ingredients: false}
rows:
  ERM: {phase1.alignment_weight: 0}
  learned, 1: {phase1.alignment_target: learned, phase1.alignment_weight: 1}
  learned, 10: {phase1.alignment_target: learned, phase1.alignment_weight: 10}
  frozen, 1: {phase1.alignment_target: frozen, phase1.alignment_weight: 1}
  frozen, 10: {phase1.alignment_target: frozen, phase1.alignment_weight: 10}
