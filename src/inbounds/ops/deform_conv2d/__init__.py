"""`torchvision.ops.deform_conv2d`, checked, repeatable and with second derivatives."""
