"""The x-vector system: an ECAPA-style TDNN that is trained with PyTorch and applied with NumPy."""
