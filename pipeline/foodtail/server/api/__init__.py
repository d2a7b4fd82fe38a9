"""The inference server of `foodtail serve`."""
