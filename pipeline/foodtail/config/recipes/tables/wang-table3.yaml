# Wang et al., Table 3: the method and its baselines, on two domains.
recipe: wang2025
set: {caption.model: null, phase1.projection: null, model.caption_encoder: scratch}
rows:
  ERM: {phase1.method: erm}
  BLIP2:
    recipe: fast
    model.encoder: Salesforce/blip2-itm-vit-g
    phase2.enabled: false
    scored: zero_shot
  DANN: {phase1.method: dann}
  ELS: {phase1.method: els}
  SDAT: {phase1.method: sdat}
  VLP-UDA:
    phase1.method: vlp_uda
    model.encoder: google/siglip2-base-patch16-224
    phase1.learning_rate: 0.003
  BLMS: {phase1.method: balanced_softmax}
  CMO: {phase1.method: cmo}
  VS: {phase1.method: vs}
  ProCo: {phase1.method: proco}
  PARNet: {phase1.method: parnet}
  CMAL: {phase1.method: cmal}
  PRENet: {phase1.method: prenet}
  MHEM: {phase1.method: mhem}
  BoDA: {phase1.method: boda}
  LTDS: {phase1.method: ltds, model.caption_encoder: sentence-transformers/all-MiniLM-L6-v2}
  wang2025:
    caption.model: Salesforce/blip2-opt-2.7b
    model.caption_encoder: sentence-transformers/all-MiniLM-L6-v2
    phase1.projection: 1024
