# Frozen SigLIP 2 with a name-anchored head, both phases, no captions.
# Its cost is one pass of the encoder over the images.
# It is the defaults of template/params.yaml. The other recipes state how they differ.
{}
