"""A public pretrained transformer, DINOv2-small, with its attention converted."""
