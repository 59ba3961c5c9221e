"""A private service for a `.tflite` starts without torch, which is most of a toolchain's load.

Its workers inherit this variable. Each starts its toolchain again for the first job that needs it.
"""

WITHOUT_TORCH = "_OPRIG_WITHOUT_TORCH"
