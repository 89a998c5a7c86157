"""Importing this lets timm and MONAI be imported. nnU-Net imports timm when it looks for most trainers.

Both use a decorator that went with TorchScript in PyTorch 2.16. It only marked a class for that compiler.
"""

import torch

vars(torch.jit).setdefault("interface", lambda cls: cls)
