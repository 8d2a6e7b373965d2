"""These modules detect this machine's OS, GPUs and driver, and complete a target from them."""
