"""Audio to mel features: Kaldi's, librosa's, and those of pretrained models."""
