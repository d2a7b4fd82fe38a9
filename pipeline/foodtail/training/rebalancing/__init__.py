"""Phase II: herding, distillation and visual-aware CutMix."""
