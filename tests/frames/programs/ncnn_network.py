"""A small image classifier with random weights, run by ncnn."""

import ncnn
import numpy as np
from in_app import capturing

LAYERS = """7767517
8 8
Input data 0 1 data
Convolution first 1 1 data a 0=16 1=3 4=1 5=1 6=432 9=1
Pooling pool 1 1 a b 0=0 1=2 2=2
ConvolutionDepthWise depthwise 1 1 b c 0=16 1=3 4=1 5=1 6=144 7=16
Sigmoid sigmoid 1 1 c d
Pooling mean 1 1 d e 0=1 4=1
InnerProduct dense 1 1 e f 0=10 1=1 2=160
Softmax softmax 1 1 f out
"""
random = np.random.default_rng(1)
with open("network.param", "w") as layers, open("network.bin", "wb") as weights:
    layers.write(LAYERS)
    for count, biases in ((432, 16), (144, 16), (160, 10)):
        weights.write(bytes(4) + random.normal(0, 0.3, count + biases).astype(np.float32).tobytes())

network = ncnn.Net()
network.opt.use_vulkan_compute = True
network.set_vulkan_device(0)
network.load_param("network.param")
network.load_model("network.bin")
picture = random.random((3, 32, 32), np.float32)
with capturing():
    extractor = network.create_extractor()
    extractor.input("data", ncnn.Mat(picture))
    extractor.extract("out")
