# Wang et al.'s phase I, then He et al.'s phase II.
extends: wang2025

phase2:
  enabled: true
