"""The forms, cards and charts that pages are put together from."""
