# Readings of what He et al. leave open. Each row but ERM changes the first in one setting.
recipe: he2023
set:
  phase2.mixed_labels: tail
  phase2.background: head
  phase2.min_box: 0
  phase2.mix_probability: 1
  phase2.partner_pool: removed
  phase2.distillation_weight: 1
  phase2.initialization: phase1
rows:
  tail label: {}
  larger box: {phase2.min_box: 0.5}
  restart: {phase2.initialization: pretrained}
  kept partners: {phase2.partner_pool: kept}
  tail background: {phase2.background: tail}
  less distillation: {phase2.distillation_weight: 0.3}
  half mixed: {phase2.mix_probability: 0.5}
  area labels: {phase2.mixed_labels: area}
  ERM: {phase1.epochs: 150, phase2.enabled: false}
