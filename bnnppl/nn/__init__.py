"""Ready-made networks and the layers they are made of. All of it is plain NumPyro."""

from bnnppl.nn.augmentations import random_crop, random_crop_and_flip, random_flip
from bnnppl.nn.convolutional import LeNet
from bnnppl.nn.layers import conv, dense
from bnnppl.nn.network import Network
from bnnppl.nn.norms import batch_norm, filter_response_norm, group_norm, layer_norm
from bnnppl.nn.perceptron import MLP
from bnnppl.nn.pooling import avg_pool, global_avg_pool, max_pool
from bnnppl.nn.residual import ResNet

mlp, lenet, resnet = MLP, LeNet, ResNet

__all__ = [
    "MLP",
    "LeNet",
    "Network",
    "ResNet",
    "avg_pool",
    "batch_norm",
    "conv",
    "dense",
    "filter_response_norm",
    "global_avg_pool",
    "group_norm",
    "layer_norm",
    "lenet",
    "max_pool",
    "mlp",
    "random_crop",
    "random_crop_and_flip",
    "random_flip",
    "resnet",
]
