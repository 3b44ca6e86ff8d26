"""The stepping loop, its objectives, the worst case, and the bridge to advertorch."""
