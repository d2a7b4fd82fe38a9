"""An open-set nearest-class-mean classifier, shared by the audit and by active learning.

It reads the pretrained embeddings under every recipe, and has a closed form apart from a few
calibration weights. One image cannot pull it as far as it pulls a discriminative probe, so a few
mislabeled images of one dish do not validate each other.
"""
