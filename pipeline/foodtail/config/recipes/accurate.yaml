# The `fast` recipe on a large SigLIP 2 that also reads mirror images, for a GPU or a longer wait.
model:
  encoder: google/siglip2-large-patch16-256
  mirror: true
