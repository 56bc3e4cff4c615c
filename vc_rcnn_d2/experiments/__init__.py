"""The demo and the ablation: compositions of the other packages."""
