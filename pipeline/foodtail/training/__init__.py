"""The SGD loop, its methods, the linear probe and phase II."""
