"""What a model says about itself: its labels, its scaling, its anchors and more."""
