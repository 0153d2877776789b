"""Every kernel but convolution."""
