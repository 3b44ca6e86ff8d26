"""What each training method adds to the one loop."""
