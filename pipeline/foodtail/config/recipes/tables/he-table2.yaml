# He et al., Table 2: the method and its baselines, 150 epochs each.
recipe: he2023
set: {phase1.epochs: 150, phase2.enabled: false}
rows:
  ERM: {phase1.method: erm}
  HFR: {phase1.method: hfr}
  ROS: {phase1.method: ros}
  RUS: {phase1.method: rus}
  CMO: {phase1.method: cmo}
  LDAM: {phase1.method: ldam}
  BS: {phase1.method: balanced_softmax}
  IB: {phase1.method: ib}
  Focal: {phase1.method: focal}
  he2023: {phase1.epochs: 50, phase2.enabled: true}
  VS: {phase1.method: vs}
  Logit adjustment: {phase1.method: logit_adjustment}
